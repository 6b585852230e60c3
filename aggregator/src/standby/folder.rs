//! A head's own state folder, as a copy of what is in etcd.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use topofleet_common::service::create_private_dir;

use super::position::{Holding, Position};
use crate::{
    clock::wall_time,
    fleet::trust::{self, shared},
    store::{self, Store},
};

/// What it holds, and whether only a whole checkpoint can bring it up to date.
pub fn holding(store: &mut Store, folder: &Path) -> Result<(Holding, bool)> {
    let origin = match store.check_files().and_then(|()| store.origin()) {
        Err(error) if store::is_damage(&error) => {
            store.put_aside(&error).and_then(|()| store.origin())
        }
        origin => origin,
    }?;
    let position = origin.mark.as_deref().map(serde_json::from_str::<Position>).transpose()?;
    let authority = shared::authority(folder)?;
    let is_blank = position.is_none()
        && origin.revision.is_none()
        && (authority.is_none() || is_unused(&trust::Store::open(folder)?)?);
    let is_sound = position.as_ref().is_some_and(|it| Some(&it.authority) == authority.as_ref())
        && shared::is_whole(folder);
    let (alone, revision, changes) = (origin.alone, origin.revision, origin.changes);
    Ok((Holding { position, alone, revision, changes, authority, is_blank }, !is_sound))
}

/// A token may have been handed out before the first start.
fn is_unused(store: &trust::Store) -> Result<bool> {
    let rules = store.rules()?;
    Ok(rules.tokens.is_empty() && rules.verdicts.is_empty() && store.bindings()?.is_empty())
}

/// The whole database and the whole of trust, and the mark that they are as of.
pub fn whole(store: &Store, folder: &Path) -> Result<(Vec<u8>, Option<String>)> {
    let (mut bytes, mark) = store.whole()?;
    // Trust may be later than the mark. The commits that follow then only say the same again.
    bytes.extend(store::beside(serde_json::to_string(&shared::Tracker::new(folder)?.1)?)?);
    Ok((bytes, mark))
}

pub fn apply(
    store: &mut Store,
    folder: &Path,
    bytes: &[u8],
    whole: bool,
    to: &Position,
) -> Result<()> {
    if shared::authority(folder)?.is_some_and(|own| own != to.authority) {
        let trust = folder.join(trust::FOLDER);
        fs::remove_dir_all(&trust).with_context(|| format!("removing {}", trust.display()))?;
    }
    store.follow(bytes, whole, &serde_json::to_string(to)?, |beside| {
        beside
            .iter()
            .try_for_each(|json| serde_json::from_str::<shared::Changes>(json)?.apply(folder))
    })
}

/// Keeps a backup of a state that etcd's is about to replace, and does not come from.
pub fn set_aside(store: &Store, folder: &Path) -> Result<()> {
    let aside = folder.join(format!("before-standby-{}", wall_time().0));
    create_private_dir(&aside)?;
    let copied = store.copy_to(&aside).and_then(|()| trust::backup(folder, &aside));
    // It is tried again, and parts of copies must not fill the disk.
    copied.inspect_err(|_| _ = fs::remove_dir_all(&aside))?;
    tracing::warn!("taking the state in etcd; this head's own is kept in {}", aside.display());
    Ok(())
}
