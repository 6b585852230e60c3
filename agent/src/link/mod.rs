//! The connection to the aggregator.
