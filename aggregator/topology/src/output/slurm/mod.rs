//! A topology as Slurm's files, and Slurm's files and answers as data. Start at [`render`].

mod capacity;
mod cluster;
mod conf;
mod earlier;
mod file;
pub mod fit;
mod imex;
mod lint;
mod moves;
mod options;
mod parse;
mod preview;
mod render;
mod settings;
mod syntax;
mod version;
mod view;

pub use capacity::{Capacity, Segment, capacity};
pub use cluster::{Cluster, Node, Partition, Pin};
pub use conf::{Conf, ConfReader};
pub use file::{Body, Entry, File};
pub use imex::{ImexDomain, imex};
pub use lint::lint;
pub use moves::{Moves, moves};
pub use options::{BlockName, Format, Named, Options, Plugin, as_hostlist, optional_hostlist};
pub use parse::{Features, FileReader, is_topology, is_yaml, parse};
pub use preview::Outlook;
pub use render::{HEADER, Rendered, render};
pub use settings::Settings;
pub use syntax::{included, statements};
pub use version::Version;
pub use view::{difference, parse_view, shows_sizes};

pub use crate::model::BlockSizes;

/// One line for an operator. It can quote a file, so it is untrusted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<crate::hostlist::Error> for Error {
    fn from(error: crate::hostlist::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self(message)
    }
}

impl Error {
    fn within(self, place: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::output::slurm::Error(format!($($message)*))) };
}
use refuse;

#[cfg(test)]
mod tests;
