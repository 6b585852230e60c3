//! Points Slurm's configuration at the daemon's file, and away again. Both need root, once.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use topofleet_common::service::{PUBLIC, mode_of_copy};

use super::{
    Config, Scontrol,
    folder::{self, Folder, UNDO, WRITTEN},
    paths::{beside, leads_to},
};

const BACKUP: &str = "before-topofleet";

async fn slurms_file(config: &Config) -> Result<PathBuf> {
    let slurm_conf = match &config.slurm_conf {
        Some(path) => path.clone(),
        None => {
            let running = Scontrol::new(config).running().await;
            running.context("finding slurm.conf, since [slurm] has no `slurm-conf`")?.slurm_conf
        }
    };
    ensure!(slurm_conf.is_file(), "{} is not on this host", slurm_conf.display());
    Ok(beside(&slurm_conf, config.format.file_name()))
}

/// What Slurm reads does not change: the site's file moves behind the link. Returns what was done.
pub async fn link(config: &Config) -> Result<String> {
    let (theirs, folder) = (slurms_file(config).await?, Folder::of(config));
    let mut done = format!("{} links to {}", theirs.display(), folder.file.display());
    if leads_to(&theirs, &folder.file) {
        if !folder.file.exists() {
            done += ", which does not exist. slurmctld can load no topology until topofleet has published";
        }
        return Ok(done);
    }
    ensure!(
        config.directory.is_dir(),
        "{} does not exist; start the daemon with `apply = \"dry-run\"` first",
        config.directory.display()
    );
    let site = match fs::read(&theirs) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(read.with_context(|| format!("reading {}", theirs.display()))?),
    };
    for stale in [folder.copy(WRITTEN), folder.copy(UNDO), folder.file.clone()] {
        folder::remove(&stale)?;
    }
    if let Some(site) = site {
        let backup = theirs.with_added_extension(BACKUP);
        if !backup.exists() {
            create(&backup, &site, mode_of_copy(&theirs))?;
            done += &format!("; the site's file is kept as {}", backup.display());
        }
        create(&folder.file, &site, PUBLIC)?;
    }
    replace(&theirs, |draft| Ok(symlink(&folder.file, draft)?))?;
    Ok(done + ". Every host that mounts the link's folder must also reach its target")
}

/// Leaves the present topology as a plain file, since the site's old one may name nodes long gone.
pub async fn unlink(config: &Config) -> Result<String> {
    let (theirs, folder) = (slurms_file(config).await?, Folder::of(config));
    ensure!(
        theirs.is_symlink() && leads_to(&theirs, &folder.file),
        "{} is not a link to {}",
        theirs.display(),
        folder.file.display()
    );
    let Some(content) = folder::read(&folder.file)? else {
        folder::remove(&theirs)?;
        return Ok(format!("{} is removed, since it led to no file", theirs.display()));
    };
    replace(&theirs, |draft| create(draft, &content, PUBLIC))?;
    Ok(format!("{} is a plain file with the present topology", theirs.display()))
}

/// Never through a link, which the daemon's user could have laid for root.
fn create(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let created = fs::File::options().write(true).create_new(true).mode(mode).open(path).and_then(
        |mut file| {
            file.set_permissions(Permissions::from_mode(mode))?;
            file.write_all(content)?;
            file.sync_all()
        },
    );
    created.with_context(|| format!("writing {}", path.display()))
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let draft = path.with_added_extension("topofleet-new");
    folder::remove(&draft)?;
    let replaced = make(&draft).and_then(|()| Ok(fs::rename(&draft, path)?));
    replaced.with_context(|| format!("replacing {}", path.display()))
}
