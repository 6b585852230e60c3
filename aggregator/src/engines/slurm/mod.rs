//! Keeps a live Slurm current.
