//! The files that people hand in.
