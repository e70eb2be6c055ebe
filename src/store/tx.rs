//! Changing entries, within the writer's transaction.

use std::ops::Deref;

use rusqlite::{Params, ToSql, params, params_from_iter};

use super::db::{CHUNK_BITS, Db};
use super::entry::SQL;
use super::schema::{CAN_BE_HASTENED, IS_READ};
use super::{Dossier, Entry, Result, StoreError};
use crate::stamp::Stamp;

/// Allowed for an entry's row and index entries, beside its sealed parts.
const ROW_BYTES: u64 = 1024;

pub struct Tx<'a> {
    pub(super) db: Db<'a>,
    pub(super) max_size: u64,
    /// An upper estimate of the bytes in use, once they have been measured.
    pub(super) used: Option<u64>,
    pub(super) reads_evicted: u64,
}

impl<'a> Deref for Tx<'a> {
    type Target = Db<'a>;
    fn deref(&self) -> &Db<'a> {
        &self.db
    }
}

impl Tx<'_> {
    pub(super) fn run(&self, statement: &str, params: impl Params) -> Result<usize> {
        Ok(self.sql.prepare_cached(statement)?.execute(params)?)
    }

    /// Adds an entry, and sets its `seq`.
    pub fn insert(&self, entry: &mut Entry, sealed_dossier: &[u8]) -> Result<()> {
        self.run(
            &SQL.insert,
            params_from_iter(entry.changing().into_iter().chain([&entry.id as &dyn ToSql])),
        )?;
        entry.seq = self.sql.last_insert_rowid();
        self.note_arrival(entry)?;
        self.put_sealed_dossier(entry, sealed_dossier)
    }

    pub fn update(&self, entry: &Entry) -> Result<()> {
        let values = entry.changing().into_iter().chain([&entry.seq as &dyn ToSql]);
        self.run(&SQL.update, params_from_iter(values))?;
        self.note_arrival(entry)
    }

    /// Writes only what a claim changes, which spares every other index.
    pub fn mark_in_flight(&self, entry: &mut Entry, now: Stamp) -> Result<()> {
        (entry.in_flight, entry.next_attempt_at) = (true, None);
        let first_sent_at = *entry.first_sent_at.get_or_insert(now);
        let statement = "UPDATE OR ROLLBACK entries
            SET in_flight = 1, next_attempt_at = NULL, first_sent_at = ? WHERE seq = ?";
        self.run(statement, params![first_sent_at, entry.seq]).map(drop)
    }

    fn note_arrival(&self, entry: &Entry) -> Result<()> {
        if entry.order_key.is_some() {
            self.run("UPDATE arrivals SET highest = ?1 WHERE highest < ?1", [entry.arrival])?;
        }
        Ok(())
    }

    pub fn note_imported(&self, id: uuid::Uuid) -> Result<()> {
        self.run("INSERT INTO imported VALUES (?)", [id]).map(drop)
    }

    pub fn put_dossier(&self, entry: &Entry, dossier: &Dossier) -> Result<()> {
        self.put_sealed_dossier(entry, &dossier.seal(self.key, entry.id))
    }

    fn put_sealed_dossier(&self, entry: &Entry, sealed: &[u8]) -> Result<()> {
        self.run("INSERT OR REPLACE INTO dossiers VALUES (?, ?)", params![entry.seq, sealed])
            .map(drop)
    }

    pub fn put_meta(&self, name: &str, value: &str) -> Result<()> {
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", [name, value]).map(drop)
    }

    pub fn erase(&self, entry: &Entry) -> Result<()> {
        self.run("DELETE FROM entries WHERE seq = ?", [entry.seq])?;
        self.run("DELETE FROM dossiers WHERE seq = ?", [entry.seq])?;
        entry
            .original_body
            .into_iter()
            .chain([entry.body])
            .try_for_each(|body| self.erase_body(body))
    }

    pub fn erase_body(&self, body: i64) -> Result<()> {
        let places = [body << CHUNK_BITS, (body + 1) << CHUNK_BITS];
        self.run("DELETE FROM chunks WHERE place >= ? AND place < ?", places).map(drop)
    }

    /// Brings forward an upstream's entries that are in backoff, but not before their hints.
    pub fn hasten(&self, upstream: &str, now: Stamp) -> Result<()> {
        let statement = format!(
            "UPDATE entries INDEXED BY in_backoff
             SET next_attempt_at = max(?2, coalesce(not_before, 0)), strikes = strikes + 1
             WHERE upstream = ?1 AND next_attempt_at > ?2 AND {CAN_BE_HASTENED}"
        );
        self.run(&statement, params![upstream, now]).map(drop)
    }

    /// Finds room for `bytes` within `max_size`: audit records and closed entries go first, then
    /// the oldest reads.
    pub fn make_room(&mut self, bytes: u64) -> Result<()> {
        self.evict_for(bytes, true)
    }

    /// The same, for something that is worth less than a failed read.
    pub(super) fn make_spare_room(&mut self, bytes: u64) -> Result<()> {
        self.evict_for(bytes, false)
    }

    fn evict_for(&mut self, bytes: u64, may_evict_reads: bool) -> Result<()> {
        let needed = bytes + ROW_BYTES;
        let mut used = match self.used {
            Some(used) if used + needed <= self.max_size => used,
            _ => self.used_bytes()?,
        };
        while used + needed > self.max_size {
            if self.erase_audit(Stamp(i64::MAX), 16)? > 0 {
                used = self.used_bytes()?;
                continue;
            }
            let mut victim = self.closed_before(Stamp(i64::MAX), 1)?.pop();
            if victim.is_none() && may_evict_reads && self.evicting_reads_would_help(needed)? {
                let oldest_read = format!("{IS_READ} AND NOT in_flight ORDER BY seq LIMIT 1");
                victim = self.select(&oldest_read, [])?.pop();
                self.reads_evicted += u64::from(victim.is_some());
            }
            self.erase(&victim.ok_or(StoreError::Full("it has reached store.max_size"))?)?;
            used = self.used_bytes()?;
        }
        self.used = Some(used + needed);
        Ok(())
    }

    /// Reads are not given up for a large body that would not fit even then.
    fn evicting_reads_would_help(&self, needed: u64) -> Result<bool> {
        if needed < self.max_size / 100 {
            return Ok(true);
        }
        let writes = format!("SELECT sum(bytes) FROM tally WHERE NOT {IS_READ}");
        Ok(self.value(&writes, [])?.unwrap_or(0) + needed <= self.max_size)
    }
}
