//! Plans made from small fabrics of every shape.
#![cfg(test)]

mod agents;
mod blocks;
mod findings;
mod ledger;
mod properties;
mod shapes;
mod site;
