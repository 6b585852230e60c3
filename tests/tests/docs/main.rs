//! The manual against the code. `UPDATE_DOCS=1 cargo test --workspace --test docs` rewrites the
//! parts that are generated.
#![cfg(test)]

mod commands;
mod examples;
mod findings;
mod keys;
mod links;
mod metrics;
mod page;
