//! `fleet` and `store.ship`: the engines that many proxies can share.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Secret;
use super::layer::Layered;
use super::setting::{FromText, Setting};

/// Time for a caller's own retry to resolve an entry, which it cannot once that has been shipped.
const SHIP_AFTER: Duration = Duration::from_mins(1);
const SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

/// Shares holds and `limit.rate` with other proxies.
#[derive(Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{redis: URL}")]
pub struct Fleet {
    /// redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS.
    pub redis: Setting<Secret>,
}

impl PartialEq for Fleet {
    fn eq(&self, other: &Self) -> bool {
        self.redis.value == other.redis.value
    }
}

/// Hands dead letters to object storage.
#[derive(Clone, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{to: URL}")]
pub struct ShipFile {
    /// s3://, gs:// or az:// with a bucket and a prefix, or a folder.
    to: Setting<Place>,
    /// How long after its last failure an entry is shipped. 1m by default.
    after: Option<Setting<Duration>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ship {
    pub to: Place,
    pub after: Duration,
}

impl Layered for Ship {
    type Typed = ShipFile;

    fn resolve(typed: &ShipFile) -> Self {
        Self {
            to: typed.to.value.clone(),
            after: typed.after.as_ref().map_or(SHIP_AFTER, |after| after.value),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Place {
    Url(String),
    Folder(PathBuf),
}

impl FromText for Place {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            None => PathBuf::from_text(text).map(Self::Folder),
            Some(("file", path)) => PathBuf::from_text(path).map(Self::Folder),
            Some((scheme, _)) if SCHEMES.contains(&scheme) => Ok(Self::Url(text.into())),
            Some(_) => Err("expected s3://, gs:// or az:// with a bucket, or a folder".into()),
        }
    }
}
