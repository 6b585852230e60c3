//! Reads a site's slurm.conf or topology file, with the files that it includes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use topofleet_common::text::{self, Limit};
use topofleet_topology::slurm::{self, Cluster, Conf, ConfReader, Features, File, FileReader};

use super::paths::{beside, present_file};

/// Sites split a file into a few, or one a rack; more means that a file includes itself.
const MOST_FILES: usize = 4096;
const MOST_DEPTH: usize = 16;

/// The nodes and partitions of a slurm.conf. `None` if all its nodes register themselves.
pub fn read_conf(path: &Path) -> Result<Option<Cluster>> {
    let Conf { cluster, dynamic, .. } = conf(path)?;
    ensure!(
        dynamic || !cluster.nodes.is_empty(),
        "{} has no NodeName line, and no MaxNodeCount for dynamic nodes; is it a slurm.conf?",
        path.display()
    );
    Ok(Some(cluster).filter(|cluster| !cluster.nodes.is_empty()))
}

/// A topology.conf or a topology.yaml.
pub fn read_topology(path: &Path) -> Result<File> {
    let read = || topology_in(path, &text::read_file_within(path, Limit::SLURM)?);
    read().with_context(|| format!("reading {}", path.display()))
}

/// As [`read_topology`], for a caller that has read the file and names it in errors.
pub fn topology_in(path: &Path, text: &str) -> Result<File> {
    let slurm_conf = statements_of(&beside(path, "slurm.conf"));
    let features = slurm_conf.map(|reader| reader.features().clone()).unwrap_or_default();
    topology(path, text, features)
}

fn topology(path: &Path, text: &str, features: Features) -> Result<File> {
    let mut reader = FileReader::new(features);
    if slurm::is_yaml(text) {
        Limit::SLURM.check(text.len() as u64)?;
        return Ok(reader.yaml(&text::plain(text))?.0);
    }
    let mut add = |statement: &str| match slurm::included(statement) {
        Some(path) => Ok(Some(path.into())),
        None => reader.add(statement).map(|()| None),
    };
    Includes { main: path, add: &mut add, files: 0, bytes: 0 }.follow(text, 0)?;
    Ok(reader.finish()?)
}

pub(super) fn conf(path: &Path) -> Result<Conf> {
    let read = || {
        let reader = statements_of(path)?;
        let present = present_file(path).filter(|_| reader.needs_topology());
        // A fault in that file must not keep a good one from replacing it.
        let present = present.and_then(|path| {
            let text = text::read_file_within(&path, Limit::SLURM).ok()?;
            topology(&path, &text, reader.features().clone()).ok()
        });
        anyhow::Ok(reader.finish(&present.unwrap_or_default())?)
    };
    read().with_context(|| format!("reading {}", path.display()))
}

fn statements_of(path: &Path) -> Result<ConfReader> {
    let (text, mut reader) = (text::read_file_within(path, Limit::SLURM)?, ConfReader::default());
    let mut add = |statement: &str| reader.add(statement);
    Includes { main: path, add: &mut add, files: 0, bytes: 0 }.follow(&text, 0)?;
    Ok(reader)
}

/// The files that a slurm.conf includes, as far as it can be read.
pub fn included_files(path: &Path) -> Vec<PathBuf> {
    let (mut files, mut reader) = (Vec::new(), ConfReader::default());
    let mut add = |statement: &str| {
        Ok(reader.add(statement).unwrap_or_default().inspect(|name| files.push(beside(path, name))))
    };
    // A pipe can be read only once.
    if let Some(Ok(text)) = path.is_file().then(|| text::read_file_within(path, Limit::SLURM)) {
        let _ = Includes { main: path, add: &mut add, files: 0, bytes: 0 }.follow(&text, 0);
    }
    files
}

/// Takes a statement, and returns the path of an `Include`.
type Add<'a> = &'a mut dyn FnMut(&str) -> Result<Option<String>, slurm::Error>;

struct Includes<'a> {
    /// Every relative path starts at its folder, also in an included file.
    main: &'a Path,
    add: Add<'a>,
    files: usize,
    bytes: u64,
}

impl Includes<'_> {
    fn follow(&mut self, text: &str, depth: usize) -> Result<()> {
        (self.files, self.bytes) = (self.files + 1, self.bytes + text.len() as u64);
        ensure!(depth < MOST_DEPTH && self.files < MOST_FILES, "the includes loop");
        Limit::SLURM.check(self.bytes)?;
        for (line, statement) in slurm::statements(&text::plain(text)) {
            let include = (self.add)(&statement).with_context(|| format!("line {line}"))?;
            // Slurm skips an include that has a wildcard.
            let Some(name) = include.filter(|name| !name.contains('*')) else { continue };
            let path = beside(self.main, name);
            let text = text::read_file_within(&path, Limit::SLURM);
            let followed = text.map_err(Into::into).and_then(|text| self.follow(&text, depth + 1));
            followed.with_context(|| format!("line {line}: reading {}", path.display()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn includes_are_followed_in_order_and_errors_name_their_file() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        let path = folder.path().join("slurm.conf");
        write("slurm.conf", "\u{feff}ClusterName=lab\r\ninclude %c.conf\r\nInclude d/*.conf\r\n");
        let error = || format!("{:#}", read_conf(&path).unwrap_err());
        assert!(error().contains("slurm.conf: line 2: reading"), "{}", error());
        write("lab.conf", "\nNodeName=n[1-3\n");
        assert!(error().contains("lab.conf: line 2: the brackets"), "{}", error());
        write("lab.conf", "Include lab.conf\n");
        assert!(error().ends_with("the includes loop"));
        write("lab.conf", "NodeName=n[1-3]\n");
        assert_eq!(read_conf(&path).unwrap().unwrap().nodes.len(), 3);
        write("lab.conf", "");
        assert!(error().contains("no NodeName"));
        write("lab.conf", "MaxNodeCount=16\nNodeSet=s Feature=a\nPartitionName=p Nodes=s\n");
        assert_eq!(read_conf(&path).unwrap(), None);
    }

    #[test]
    fn the_two_files_can_name_each_others_nodes() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
        write(
            "slurm.conf",
            "NodeName=n[1-2] Feature=gpu\nNodeName=n3\nPartitionName=p Nodes=switch{a}",
        );
        write("topology.conf", "Include leaves\nSwitchName=r Switches=a,b\n");
        write("leaves", "SwitchName=a Nodes=feature{gpu}\nSwitchName=b Nodes=n3\n");
        let file = read_topology(&folder.path().join("topology.conf")).unwrap();
        let sizes = file.switches().iter().map(|switch| (&*switch.name, switch.nodes.len()));
        assert_eq!(Vec::from_iter(sizes), [("a", 2), ("b", 1), ("r", 0)]);
        let cluster = read_conf(&folder.path().join("slurm.conf")).unwrap().unwrap();
        assert_eq!(cluster.partitions["p"].nodes, file.switches()[0].nodes);
    }
}
