//! A topology as Slurm's files.
