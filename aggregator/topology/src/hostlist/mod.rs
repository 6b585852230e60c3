//! Slurm's hostlist notation.
