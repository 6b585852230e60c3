//! One input file, and the reader for its kind.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use topofleet_common::text::{self, Limit};
use topofleet_topology::SourceData;

use super::formats;
use crate::{
    core::{Content, SourceId},
    engines::slurm,
};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Dump { allow_partial: bool },
    Netq,
    Site,
    Reports,
    Domains,
    Plan { allow_partial: bool },
    NameMap,
    NodeList,
    SlurmConf,
    Hostlist(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct FileSource {
    pub(super) kind: Kind,
    pub(super) path: PathBuf,
}

impl FileSource {
    pub fn name(&self) -> String {
        if self.is_stdin() { "standard input".into() } else { self.path.display().to_string() }
    }

    pub fn id(&self) -> SourceId {
        match self.kind {
            Kind::Plan { .. } => SourceId::Plan(self.name()),
            _ => SourceId::Configured(self.name()),
        }
    }

    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// `None` for what cannot change.
    pub fn watched_path(&self) -> Option<&Path> {
        (!self.is_stdin() && !matches!(self.kind, Kind::Hostlist(_))).then_some(&self.path)
    }

    /// Whether it can change through other files than its own.
    pub fn has_includes(&self) -> bool {
        self.kind == Kind::SlurmConf
    }

    /// An error names the file.
    pub fn read(&self) -> Result<Content> {
        let fabric = |data| Content::Fabric(Arc::new(data));
        let nodes = |names: Vec<_>| Content::Nodes(names.into_iter().map(Into::into).collect());
        Ok(match &self.kind {
            Kind::Dump { allow_partial } => {
                fabric(self.parse(|file| require_cables(formats::cabling(file, *allow_partial)?))?)
            }
            Kind::Netq => fabric(self.parse(formats::netq)?),
            Kind::Site => fabric(self.parse(formats::site)?),
            Kind::Domains => fabric(self.parse(formats::domains)?),
            Kind::Plan { allow_partial } => {
                self.parse(|file| formats::plan::read(file, *allow_partial))?.into()
            }
            Kind::Reports => Content::Reports(self.parse(formats::reports)?.into()),
            Kind::NameMap => Content::NameMap(Arc::new(self.parse(formats::name_map)?)),
            Kind::NodeList => nodes(self.parse(formats::node_list)?),
            Kind::SlurmConf => {
                Content::Nodes(slurm::read_conf(&self.path)?.unwrap_or_default().scheduled().into())
            }
            Kind::Hostlist(list) => nodes(formats::nodes(list).context("reading --nodes")?),
        })
    }

    fn parse<T>(&self, reader: impl FnOnce(Box<dyn Read + Send>) -> Result<T>) -> Result<T> {
        let limit = match self.kind {
            Kind::NameMap | Kind::NodeList => Limit::TABLE,
            Kind::Domains | Kind::Netq | Kind::Site => Limit::ANSWERS,
            _ => Limit::LARGEST,
        };
        // The readers count what they unpack; this refuses a plain file unread.
        let parsed = open_within(&self.path, limit).map_err(Into::into).and_then(reader);
        parsed.with_context(|| format!("reading {}", self.name()))
    }
}

/// Refuses what a host with its cable out, or a switch on its own, sees of a fabric.
pub(super) fn require_cables(data: SourceData) -> Result<SourceData> {
    ensure!(!data.cabling.switches.is_empty(), "it shows no switch; was the port up?");
    ensure!(!data.cabling.endpoints.is_empty(), "it shows no node on any switch");
    Ok(data)
}

/// A file, or standard input for `-`.
pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    open_within(path, Limit::LARGEST)
}

fn open_within(path: &Path, limit: Limit) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(text::open_within(path, limit)?)
    })
}
