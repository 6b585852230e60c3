//! The files that no output may replace.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::Config;
use crate::{
    api::credential::{ADMIN_TOKEN, READ_TOKEN},
    engines::{file, slurm},
    fleet::trust,
    store,
};

/// Where a write would land, even if no file is there yet.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let links = std::iter::successors(Some(absolute), |path| {
        Some(path.parent()?.join(fs::read_link(path).ok()?))
    });
    // The kernel's own limit.
    let end = links.take(40).last().unwrap_or_default();
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(end.strip_prefix(above).ok()?));
    end.ancestors().find_map(real).unwrap_or_else(|| end.clone())
}

impl Config {
    /// Fails for a file that topofleet reads or keeps, but for the seed, which is a topology.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let (file, shown) = (resolve(path), path.display());
        let is_input = self.files_read().iter().any(|input| resolve(input) == file);
        ensure!(!is_input, "{shown} is an input; write to another file");
        let is_state = file.ancestors().any(|part| self.is_state(part));
        ensure!(!is_state, "{shown} is part of an aggregator's state; write to another file");
        file::check_replaceable(path)
    }

    fn files_read(&self) -> Vec<PathBuf> {
        let Self { path, inputs, http, kubernetes, .. } = self;
        let slurm_confs = inputs.slurm_conf.iter().chain(&self.slurm.slurm_conf);
        let site = self.fleet.site.iter().flat_map(|site| {
            [&site.ca_file, &site.certificate_file, &site.key_file]
                .into_iter()
                .chain(&site.crl_file)
        });
        let named = [
            path,
            &self.slurm.slurm_conf,
            &http.tls_certificate_file,
            &http.tls_key_file,
            &http.read_token_file,
            &http.admin_token_file,
            &kubernetes.kubeconfig,
        ];
        let mut files: Vec<_> = named.into_iter().flatten().chain(site).cloned().collect();
        files
            .extend(inputs.sources().iter().filter_map(|file| file.watched_path()).map(Into::into));
        files.extend(self.standby.iter().flat_map(|standby| standby.files()).cloned());
        files.extend(slurm_confs.flat_map(|path| slurm::included_files(path)));
        files
    }

    /// Other files may be published beside these.
    fn is_state(&self, path: &Path) -> bool {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
        let name = &*name.to_string_lossy();
        (store::uses_name(name) || [ADMIN_TOKEN, READ_TOKEN, trust::FOLDER].contains(&name))
            && (folder == resolve(&self.state_dir) || folder.join(store::DATABASE).exists())
    }
}
