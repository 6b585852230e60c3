//! The operator's commands and the HTTP side, against a real aggregator.

mod access;
mod api;
mod changes;
mod hooks;
mod leaks;
mod monitoring;
mod page;
mod quarantine;
mod questions;
mod reading;
mod signoff;
mod site;
mod topograph;
