//! Reading entries. Each call is one short statement: a long reader would pin the log.

use rusqlite::{Connection, OptionalExtension, Params, params};
use uuid::Uuid;

use super::entry::{Digest, SQL};
use super::seal::{Key, Part};
use super::{Dossier, Entry, Result, StoreError};
use crate::stamp::Stamp;
use crate::terms::State;

/// Bits of a chunk's place that number it within its body.
pub(super) const CHUNK_BITS: u32 = 20;

#[derive(Clone, Copy)]
pub struct Db<'a> {
    pub(super) sql: &'a Connection,
    pub key: &'a Key,
}

impl Db<'_> {
    pub(super) fn select(&self, clause: &str, params: impl Params) -> Result<Vec<Entry>> {
        let mut statement = self.sql.prepare_cached(&format!("{} WHERE {clause}", SQL.select))?;
        Ok(statement.query_map(params, Entry::from_row)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(super) fn value<T: rusqlite::types::FromSql>(
        &self,
        query: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        let value = self.sql.prepare_cached(query)?.query_row(params, |row| row.get(0));
        Ok(value.optional()?.flatten())
    }

    pub(super) fn column<T: rusqlite::types::FromSql>(
        &self,
        query: &str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.sql.prepare_cached(query)?;
        Ok(statement.query_map(params, |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    pub fn entry(&self, id: Uuid) -> Result<Option<Entry>> {
        Ok(self.select("id = ?", [id])?.pop())
    }

    pub fn last_seq(&self) -> Result<i64> {
        Ok(self.value("SELECT max(seq) FROM entries", [])?.unwrap_or(0))
    }

    pub fn highest_arrival(&self) -> Result<u64> {
        Ok(self.value("SELECT highest FROM arrivals", [])?.unwrap_or(0))
    }

    pub fn was_imported(&self, id: Uuid) -> Result<bool> {
        Ok(self.value::<bool>("SELECT 1 FROM imported WHERE id = ?", [id])?.is_some())
    }

    pub fn shipping(&self) -> Result<Vec<Entry>> {
        self.select("shipping", [])
    }

    /// Every entry, each by a lookup of its own, so that a damaged page hides no other.
    pub fn one_by_one(&self) -> Result<impl Iterator<Item = Result<Entry>>> {
        let bounds = |table: &str| {
            let bound = |which| self.value(&format!("SELECT {which}(seq) FROM {table}"), []);
            Ok::<_, StoreError>(bound("min")?.unwrap_or(1)..=bound("max")?.unwrap_or(0i64))
        };
        let from_tally = "(SELECT max(block + 1) << 10 AS seq FROM tally UNION SELECT 1)";
        let seqs =
            bounds("entries").or_else(|_| bounds("dossiers")).or_else(|_| bounds(from_tally))?;
        Ok(seqs.filter_map(|seq| {
            self.select("seq = ?", [seq]).map(|mut found| found.pop()).transpose()
        }))
    }

    pub fn dossier(&self, entry: &Entry) -> Result<Dossier> {
        let sealed = self.value("SELECT sealed FROM dossiers WHERE seq = ?", [entry.seq])?;
        let json = self.key.open(entry.id, Part::Dossier, sealed.unwrap_or_default())?;
        serde_json::from_slice(&json).map_err(|_| StoreError::Unreadable(entry.id))
    }

    /// Chunk `number` of a body, and whether more follow. Every body ends with a chunk that is not
    /// full, so one that has lost its end is seen to be damaged.
    pub fn chunk(&self, entry: Uuid, body: i64, number: u32) -> Result<(Vec<u8>, bool)> {
        let place = body << CHUNK_BITS | i64::from(number);
        let sealed = self.value("SELECT sealed FROM chunks WHERE place = ?", [place])?;
        let chunk = self.key.open(entry, Part::Chunk(number), sealed.unwrap_or_default())?;
        let more = chunk.len() == crate::message::CHUNK;
        Ok((chunk, more))
    }

    pub fn chunks(&self, entry: Uuid, body: i64) -> impl Iterator<Item = Result<Vec<u8>>> {
        let mut more = true;
        (0..).map_while(move |number| {
            let chunk = more.then(|| self.chunk(entry, body, number))?;
            more = matches!(chunk, Ok((_, true)));
            Some(chunk.map(|(bytes, _)| bytes))
        })
    }

    /// Each upstream's name, with the URL in the newest of its entries that can be read.
    pub fn upstream_urls(&self) -> Result<Vec<(String, String)>> {
        let mut urls = Vec::new();
        for name in self.column::<String>("SELECT DISTINCT upstream FROM tally", [])? {
            let newest = self.select("+upstream = ? ORDER BY seq DESC LIMIT 16", [&name])?;
            urls.extend(
                newest
                    .iter()
                    .find_map(|entry| self.dossier(entry).ok())
                    .map(|dossier| (name, dossier.url)),
            );
        }
        Ok(urls)
    }

    pub fn meta(&self, name: &str) -> Result<Option<String>> {
        self.value("SELECT value FROM meta WHERE name = ?", [name])
    }

    /// The open entries that are identical to a request, but perhaps for its credential.
    pub fn twins(&self, identity: Digest) -> Result<Vec<Entry>> {
        self.select("identity = ?", [identity])
    }

    /// The first entries in `state` with this order key that arrived within `arrivals`.
    pub fn in_order(
        &self,
        key: Digest,
        state: State,
        arrivals: std::ops::Range<u64>,
        limit: u32,
    ) -> Result<Vec<Entry>> {
        let clause = "order_key = ? AND state = ? AND arrival >= ? AND arrival < ? \
                      ORDER BY arrival LIMIT ?";
        self.select(clause, params![key, state, arrivals.start, arrivals.end, limit])
    }

    /// The upstreams that have entries to redeliver, now or later.
    pub fn redelivering(&self) -> Result<Vec<String>> {
        let next =
            "SELECT min(upstream) FROM entries WHERE next_attempt_at IS NOT NULL AND upstream > ?";
        let mut upstreams: Vec<String> = Vec::new();
        while let Some(name) = self.value(next, [upstreams.last().map_or("", String::as_str)])? {
            upstreams.push(name);
        }
        Ok(upstreams)
    }

    /// An upstream's entries that are due by `now`, soonest first, from just after `after`: a time
    /// of next attempt and a `seq`.
    pub fn due(
        &self,
        upstream: &str,
        after: (Stamp, i64),
        now: Stamp,
        limit: u32,
    ) -> Result<Vec<Entry>> {
        let clause = "upstream = ?1 AND next_attempt_at BETWEEN ?2 AND ?4
            AND (next_attempt_at > ?2 OR seq > ?3) ORDER BY next_attempt_at, seq LIMIT ?5";
        self.select(clause, params![upstream, after.0, after.1, now, limit])
    }

    pub fn soonest_attempt(&self, upstream: &str) -> Result<Option<Stamp>> {
        let query = "SELECT min(next_attempt_at) FROM entries
            WHERE upstream = ? AND next_attempt_at IS NOT NULL";
        self.value(query, [upstream])
    }

    pub fn expired(&self, now: Stamp, limit: u32) -> Result<Vec<Entry>> {
        self.select("expires_at <= ? AND NOT in_flight LIMIT ?", params![now, limit])
    }

    pub fn closed_before(&self, time: Stamp, limit: u32) -> Result<Vec<Entry>> {
        self.select("closed_at <= ? ORDER BY closed_at LIMIT ?", params![time, limit])
    }

    pub fn in_flight(&self) -> Result<Vec<Entry>> {
        self.select("in_flight", [])
    }

    /// Visits the identities, or the order keys, of all open entries.
    pub fn each_digest(&self, column: DigestColumn, mut visit: impl FnMut(Digest)) -> Result<()> {
        let column = match column {
            DigestColumn::Identity => "identity",
            DigestColumn::OrderKey => "order_key",
        };
        let page = format!("SELECT {column} FROM entries WHERE {column} > ? ORDER BY 1 LIMIT 4096");
        let mut after = Vec::new();
        while let digests = self.column::<Digest>(&page, [&after])?
            && let Some(last) = digests.last()
        {
            after = last.to_vec();
            digests.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    /// Roughly the bytes of the audit trail: its length, at the size of its newest record.
    pub fn audit_bytes(&self) -> Result<u64> {
        let query = "SELECT (seq - (SELECT min(seq) FROM audit) + 1) * length(sealed)
            FROM audit ORDER BY seq DESC LIMIT 1";
        Ok(self.value(query, [])?.unwrap_or(0))
    }

    /// Bytes of the database that hold data.
    pub fn used_bytes(&self) -> Result<u64> {
        let pragma = |query| Ok::<u64, StoreError>(self.value(query, [])?.unwrap_or(0));
        let pages = pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?);
        Ok(pages * pragma("PRAGMA page_size")?)
    }
}

#[derive(Clone, Copy)]
pub enum DigestColumn {
    Identity,
    OrderKey,
}
