//! The commands that ask a running aggregator.
