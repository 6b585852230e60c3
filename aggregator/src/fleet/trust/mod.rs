//! Who may enrol, and which machine has which name and GUIDs. All of it is kept under `trust/` in
//! the state folder, where the command line can change it beside a running aggregator.

mod authority;
mod decisions;
mod key;
mod registry;
mod rules;
pub mod shared;
mod store;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt, lchown},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
pub(super) use authority::{Authority, PublicKey, renew_after};
pub use key::Key;
pub use registry::Binding;
pub(super) use registry::{Conflict, Credential, Registry};
use ring::rand::{SecureRandom, SystemRandom};
pub use rules::{Rules, Token, Verdict, token_id};
pub use store::Store;
use topofleet_common::{
    Timestamp,
    service::{PRIVATE, create_private_dir, write_if_changed},
    wire::{JoinToken, TokenSecret},
};

pub const FOLDER: &str = "trust";
const AUTHORITY: &str = "authority.pem";
const DATABASE: &str = "trust.db";
const LOST: &str = "trust.db.lost";

/// The default has no limit.
#[derive(Debug, Clone, Default)]
pub struct TokenLimits {
    pub lifetime: Option<Duration>,
    /// A hostlist.
    pub nodes: Option<String>,
    pub comment: Option<String>,
}

/// Makes the certificate authority too, if the aggregator has not yet run.
pub fn create_token(state_dir: &Path, limits: &TokenLimits) -> Result<JoinToken> {
    let created = now();
    let token =
        Token::new(created, limits.lifetime.map(|span| created + span), limits.nodes.clone())?;
    let token = Token { comment: limits.comment.clone(), ..token };
    let authority = Authority::open(state_dir)?.fingerprint();
    let secret = TokenSecret(random()?);
    Store::open(state_dir)?.add_token(secret.fingerprint(), &token)?;
    Ok(JoinToken { authority, secret })
}

/// Whether agents can still enrol with it.
pub fn is_valid(state_dir: &Path, token: &JoinToken) -> Result<bool> {
    let known = Store::open_existing(state_dir)?.tokens()?.remove(&token.secret.fingerprint());
    Ok(known.is_some_and(|known| !known.revoked && !known.has_expired(now()))
        && token.authority == Authority::open(state_dir)?.fingerprint())
}

/// Copies the authority and the database into `to`, laid out as in a state folder. Safe beside a
/// running aggregator. Does nothing where there has never been an authority.
pub fn backup(state_dir: &Path, to: &Path) -> Result<()> {
    let source = state_dir.join(FOLDER).join(AUTHORITY);
    let authority = match fs::read(&source) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read.with_context(|| format!("reading {}", source.display()))?,
    };
    let folder = folder(to)?;
    ensure!(
        folder.canonicalize()? != state_dir.join(FOLDER).canonicalize()?,
        "{} is the state folder itself",
        to.display()
    );
    write_if_changed(&folder.join(AUTHORITY), &authority, PRIVATE)?;
    create_once(&folder.join(DATABASE), b"")?;
    // The spare is left out, so that restoring in place keeps the later one.
    Store::open(state_dir)?.copy_to(&folder.join(DATABASE))?;
    if lost_path(state_dir).exists() { create_once(&lost_path(to), b"") } else { Ok(()) }
}

pub(super) fn damaged_path(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER).join(format!("{DATABASE}.damaged"))
}

/// Marks that the database and its spare were both lost. No agent is admitted while it stands.
pub(super) fn lost_path(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER).join(LOST)
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the kernel gave no random bytes"))?;
    Ok(bytes)
}

/// Fails for an authority or a database that the aggregator could not start with. It makes neither.
pub fn check(state_dir: &Path) -> Result<()> {
    store::check_format(state_dir)?;
    if has_authority(state_dir) { Authority::open(state_dir).map(drop) } else { Ok(()) }
}

pub fn has_authority(state_dir: &Path) -> bool {
    state_dir.join(FOLDER).join(AUTHORITY).exists()
}

fn folder(state_dir: &Path) -> Result<PathBuf> {
    let folder = state_dir.join(FOLDER);
    if !folder.is_dir() {
        create_private_dir(&folder)?;
        follow_owner(&folder).with_context(|| format!("creating {}", folder.display()))?;
    }
    Ok(folder)
}

/// What root makes in a service's state folder must belong to the service. A link is not followed,
/// because the service's user could have put it there.
fn follow_owner(path: &Path) -> io::Result<()> {
    match path.parent().map(fs::metadata).transpose()? {
        Some(parent) if nix::unistd::geteuid().is_root() && parent.uid() != 0 => {
            lchown(path, Some(parent.uid()), Some(parent.gid()))
        }
        _ => Ok(()),
    }
}

/// Makes a private file, whole or not at all. Of two processes that try, the first one wins.
fn create_once(path: &Path, content: &[u8]) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let draft = path.with_extension(format!("{:016x}", fastrand::u64(..)));
    let create = || {
        let mut file = File::options().write(true).create_new(true).mode(PRIVATE).open(&draft)?;
        file.write_all(content)?;
        follow_owner(&draft)?;
        file.sync_all()?;
        match fs::hard_link(&draft, path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all()),
        }
    };
    let created = create();
    let _ = fs::remove_file(&draft);
    created.with_context(|| format!("creating {}", path.display()))
}
