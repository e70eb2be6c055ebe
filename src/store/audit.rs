//! The audit trail: what `validate.fix` changed in the requests that were sent.

use rusqlite::params;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Db, Part, Result, StoreError, Tx};
use crate::stamp::Stamp;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Audit {
    pub at: Stamp,
    pub upstream: String,
    pub method: String,
    /// Masked.
    pub target: String,
    pub run_id: Option<String>,
    pub fixes: Vec<Fix>,
}

/// Values are JSON text.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fix {
    /// In a body of JSON Lines.
    pub line: Option<usize>,
    pub pointer: String,
    /// None if the field was missing.
    pub before: Option<String>,
    pub after: String,
}

impl Tx<'_> {
    /// Makes room as a closed entry would: never at the cost of an open one.
    pub fn put_audit(&mut self, audit: &Audit) -> Result<()> {
        let json = serde_json::to_vec(audit).map_err(std::io::Error::from)?;
        let sealed = self.key.seal(Uuid::nil(), Part::Audit, &json);
        self.make_spare_room(sealed.len() as u64)?;
        self.run("INSERT INTO audit (at, sealed) VALUES (?, ?)", params![audit.at, sealed])
            .map(drop)
    }

    /// Erases those of the first `limit` records that are from before `time`, and counts them.
    pub fn erase_audit(&self, time: Stamp, limit: u32) -> Result<usize> {
        let statement = "DELETE FROM audit
            WHERE seq IN (SELECT seq FROM audit ORDER BY seq LIMIT ?) AND at <= ?";
        self.run(statement, params![limit, time])
    }
}

impl Db<'_> {
    /// The records from `since` on, oldest first.
    pub fn audit(&self, since: Stamp) -> impl Iterator<Item = Result<Audit>> {
        let mut after = 0;
        let mut next = move || {
            let query = "SELECT seq FROM audit WHERE seq > ? AND at >= ? ORDER BY seq LIMIT 1";
            let Some(seq) = self.value::<i64>(query, params![after, since])? else {
                return Ok(None);
            };
            after = seq;
            let sealed =
                self.value("SELECT sealed FROM audit WHERE seq = ?", [seq])?.unwrap_or_default();
            let json = self.key.open(Uuid::nil(), Part::Audit, sealed)?;
            serde_json::from_slice(&json).map_err(|error| StoreError::Damaged(error.to_string()))
        };
        std::iter::from_fn(move || next().transpose())
    }
}
