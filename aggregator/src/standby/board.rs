//! The small values in etcd through which the heads see each other.
//!
//! | Key under `PREFIX/now/` | Value |
//! |---|---|
//! | `leader` | A [`Leader`], for as long as its lease lasts |
//! | `released` | There while the last leader is known to have stopped writing |
//! | `latest` | The [`Position`] of the last commit |
//! | `checkpoint` | Where the log starts: a [`Checkpoint`] |
//! | `heads/NAME` | A [`Member`], for as long as that head runs |

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use topofleet_common::Timestamp;

use super::{
    Config,
    etcd::{self, Etcd, Pair},
    position::{Holding, Position},
    seal::Seal,
};

pub const LEADER: &str = "now/leader";
pub const LATEST: &str = "now/latest";
pub const CHECKPOINT: &str = "now/checkpoint";
const RELEASED: &str = "now/released";
const HEADS: &str = "now/heads/";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leader {
    pub name: String,
    /// Of its port for agents.
    pub address: String,
    pub since: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub serial: u64,
    /// [`Position::written`] as of then.
    pub written: u64,
    pub bytes: u64,
    /// Random, and part of its pieces' keys.
    pub id: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub name: String,
    pub version: String,
    pub holding: Holding,
    /// Why it could not take over.
    pub problem: Option<String>,
    /// It has handed over, and no head but this one should lead next.
    pub yields_to: Option<String>,
    /// An operator has chosen its state over etcd's.
    pub imposes: bool,
}

/// A value, and its bytes in etcd, which a transaction can make a condition of.
#[derive(Debug, Clone)]
pub struct Stored<T> {
    pub value: T,
    pub sealed: Vec<u8>,
    pub lease: i64,
}

/// All of them at one moment.
#[derive(Debug, Default)]
pub struct Look {
    pub leader: Option<Stored<Leader>>,
    pub is_released: bool,
    pub latest: Option<Stored<Position>>,
    pub checkpoint: Option<Checkpoint>,
    pub members: Vec<Member>,
    /// etcd's own.
    pub revision: i64,
}

impl Look {
    pub fn position(&self) -> Option<&Position> {
        self.latest.as_ref().map(|latest| &latest.value)
    }
}

#[derive(Debug)]
pub struct Board {
    pub etcd: Etcd,
    pub seal: Seal,
    prefix: String,
}

impl Board {
    /// Reads the secret and the certificates, and contacts nothing.
    pub fn new(config: &Config) -> Result<Self> {
        config.check_values()?;
        let (etcd, seal) = (Etcd::new(config)?, Seal::read(&config.secret_file)?);
        Ok(Self { etcd, seal, prefix: config.prefix.trim_end_matches('/').into() })
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    pub fn close(&self, name: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        self.seal.close(&self.key(name), &serde_json::to_vec(value)?)
    }

    fn open<T: DeserializeOwned>(&self, Pair { key, value, lease }: Pair) -> Result<Stored<T>> {
        let parsed = serde_json::from_slice(&self.seal.open(&key, &value)?);
        Ok(Stored {
            value: parsed.with_context(|| format!("reading {key}"))?,
            sealed: value,
            lease,
        })
    }

    pub fn holds(&self, name: &str, sealed: Option<&[u8]>) -> Value {
        etcd::holds(&self.key(name), sealed)
    }

    /// Whether a key has these bytes, as after a transaction whose answer was lost.
    pub async fn has(&self, name: &str, sealed: &[u8]) -> Result<bool> {
        let found = self.etcd.read(etcd::only(&self.key(name))).await?;
        Ok(found.pairs.iter().any(|pair| pair.value == sealed))
    }

    pub async fn look(&self) -> Result<Look> {
        let page = self.etcd.read(etcd::under(&self.key("now"))).await?;
        let mut look = Look { revision: page.revision, ..Look::default() };
        for pair in page.pairs {
            match pair.key.strip_prefix(&self.key("")).unwrap_or_default() {
                LEADER => look.leader = Some(self.open(pair)?),
                LATEST => look.latest = Some(self.open(pair)?),
                CHECKPOINT => look.checkpoint = Some(self.open(pair)?.value),
                RELEASED => look.is_released = true,
                // A head with another secret must not stop the others.
                name if name.starts_with(HEADS) => {
                    look.members.extend(self.open(pair).map(|it| it.value))
                }
                _ => {}
            }
        }
        Ok(look)
    }

    pub async fn register(&self, member: &Member, lease: i64) -> Result<()> {
        let name = format!("{HEADS}{}", member.name);
        let put = etcd::put(&self.key(&name), &self.close(&name, member)?, lease);
        self.etcd.transact(Vec::new(), vec![put]).await.map(drop)
    }

    pub async fn unregister(&self, name: &str) -> Result<()> {
        let delete = etcd::delete(etcd::only(&self.key(&format!("{HEADS}{name}"))));
        self.etcd.transact(Vec::new(), vec![delete]).await.map(drop)
    }

    /// Wins if there is no leader, and no commit has been made since `look`. Returns the bytes by
    /// which the winner proves itself.
    pub async fn campaign(
        &self,
        leader: &Leader,
        lease: i64,
        look: &Look,
    ) -> Result<Option<Vec<u8>>> {
        let sealed = self.close(LEADER, leader)?;
        let latest = look.latest.as_ref().map(|latest| &latest.sealed[..]);
        let conditions = vec![self.holds(LEADER, None), self.holds(LATEST, latest)];
        let operations = vec![
            etcd::put(&self.key(LEADER), &sealed, lease),
            etcd::delete(etcd::only(&self.key(RELEASED))),
        ];
        let won =
            self.etcd.transact(conditions, operations).await? || self.has(LEADER, &sealed).await?;
        Ok(won.then_some(sealed))
    }

    /// Lets another head lead at once, if this one still does.
    pub async fn release(&self, proof: &[u8]) -> Result<()> {
        let operations = vec![
            etcd::delete(etcd::only(&self.key(LEADER))),
            etcd::put(&self.key(RELEASED), b"", 0),
        ];
        self.etcd.transact(vec![self.holds(LEADER, Some(proof))], operations).await.map(drop)
    }
}
