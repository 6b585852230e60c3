//! Both ends of the link on loopback: what travels, and who is let in.
#![cfg(test)]

mod bad_peers;
mod commands;
mod link;
mod names;
mod rig;
mod site;
mod tokens;
