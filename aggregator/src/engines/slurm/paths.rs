//! Where Slurm's files are.

use std::{
    fs,
    path::{Path, PathBuf},
};

use topofleet_topology::slurm::Format;

pub(super) fn beside(file: &Path, name: impl AsRef<Path>) -> PathBuf {
    file.parent().unwrap_or(file).join(name)
}

/// Whether two paths lead to one place, even if no file is there yet.
pub(super) fn leads_to(path: &Path, target: &Path) -> bool {
    let resolve = |path: &Path| {
        let links = std::iter::successors(Some(path.to_owned()), |path| {
            fs::read_link(path).ok().map(|next| beside(path, next))
        });
        // The kernel's own limit.
        let end = links.take(40).last()?;
        Some(end.parent()?.canonicalize().ok()?.join(end.file_name()?))
    };
    resolve(path).is_some_and(|end| Some(end) == resolve(target))
}

/// The topology file that Slurm would load.
pub fn present_file(slurm_conf: &Path) -> Option<PathBuf> {
    let paths = [Format::Yaml, Format::Tree].map(|format| beside(slurm_conf, format.file_name()));
    paths.into_iter().find(|path| path.exists())
}
