//! The protocol between agent and aggregator.
