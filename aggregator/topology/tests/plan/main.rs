//! Plans made from small fabrics of every shape.
#![cfg(test)]

mod agents;
mod blocks;
mod chassis;
mod clouds;
mod compute;
mod findings;
mod halls;
mod ledger;
mod names;
mod properties;
mod questions;
mod shapes;
mod sick;
mod signoff;
mod site;
mod uplinks;
