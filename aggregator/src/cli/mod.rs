//! The command line.

pub mod kubernetes;
pub mod operator;
pub mod slurm;
pub mod trust;
