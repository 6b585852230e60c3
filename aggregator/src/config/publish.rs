//! The value of `--publish`.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::Deserialize;
use topofleet_topology::slurm::Format;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Publish {
    File(Format, PathBuf),
    Kubernetes,
}

impl Publish {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::File(_, path) => Some(path),
            Self::Kubernetes => None,
        }
    }
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "kubernetes" {
            return Ok(Self::Kubernetes);
        }
        text.split_once('=')
            .filter(|(_, path)| !path.is_empty())
            .and_then(|(format, path)| Some(Self::File(format.parse().ok()?, path.into())))
            .ok_or_else(|| {
                format!("{text:?} is not tree=PATH, block=PATH, yaml=PATH or kubernetes")
            })
    }
}

impl TryFrom<String> for Publish {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(format, path) => write!(out, "{format}={}", path.display()),
            Self::Kubernetes => out.write_str("kubernetes"),
        }
    }
}
