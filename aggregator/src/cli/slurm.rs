//! The commands and flags for Slurm.
