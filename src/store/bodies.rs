//! Writing and reading request bodies. A large one is written ahead of its entry, a chunk to a
//! commit, so that it holds up no other entry and is never in memory whole.

use std::sync::atomic::Ordering::Relaxed;

use http_body_util::BodyExt;
use rusqlite::params;
use uuid::Uuid;

use super::db::CHUNK_BITS;
use super::seal::Part;
use super::{Result, Store, StoreError, Tx};
use crate::message::{CHUNK, Payload, PayloadWriter};

/// A body whose full chunks are on disk, and whose last is to be committed with its entry.
pub struct StagedBody {
    pub id: i64,
    /// Whether it is in `staged`. Even a small body is, if it was spooled.
    is_listed: bool,
    full_chunks: u32,
    last_sealed: Vec<u8>,
}

impl StagedBody {
    pub fn unwritten_bytes(&self) -> u64 {
        self.last_sealed.len() as u64
    }
}

impl Store {
    /// Stages the body of `entry`. Hand the result to `Tx::keep_body` or `Tx::drop_body`.
    pub async fn stage(&self, entry: Uuid, payload: &Payload) -> Result<StagedBody> {
        let id = self.last_body.fetch_add(1, Relaxed) + 1;
        if let Some(bytes) = payload.in_memory().filter(|bytes| bytes.len() < CHUNK) {
            let last_sealed = self.key.seal(entry, Part::Chunk(0), bytes);
            return Ok(StagedBody { id, is_listed: false, full_chunks: 0, last_sealed });
        }
        let staged = self.stage_chunks(entry, id, payload).await;
        if staged.is_err() {
            // If this fails too, the next start cleans up.
            let _ = self.write(move |tx| tx.unstage(id)).await;
        }
        staged
    }

    async fn stage_chunks(&self, entry: Uuid, id: i64, payload: &Payload) -> Result<StagedBody> {
        let len = payload.len();
        self.write(move |tx| {
            tx.make_room(len)?;
            tx.run("INSERT INTO staged VALUES (?)", [id])
        })
        .await?;
        let (mut body, mut number) = (payload.body(), 0);
        loop {
            let frame = body.frame().await.transpose()?;
            let chunk = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            let sealed = self.key.seal(entry, Part::Chunk(number), &chunk);
            if chunk.len() < CHUNK {
                return Ok(StagedBody {
                    id,
                    is_listed: true,
                    full_chunks: number,
                    last_sealed: sealed,
                });
            }
            self.write(move |tx| {
                tx.make_room(CHUNK as u64)?;
                tx.put_chunk(id, number, &sealed)
            })
            .await?;
            number += 1;
        }
    }

    /// Reads a body back, given its first chunk.
    pub async fn load(&self, entry: Uuid, body: i64, first: Vec<u8>) -> Result<Payload> {
        let spool_error = |error| StoreError::Io(format!("{error}"));
        let mut payload = PayloadWriter::new(self.dir());
        let (mut more, mut chunk) = (first.len() == CHUNK, first);
        for number in 1.. {
            payload.push(chunk.into()).await.map_err(spool_error)?;
            if !more {
                break;
            }
            (chunk, more) = self.read(move |db| db.chunk(entry, body, number)).await?;
        }
        payload.finish().await.map_err(spool_error)
    }
}

impl Tx<'_> {
    pub fn keep_body(&self, body: &StagedBody) -> Result<()> {
        if body.is_listed {
            self.run("DELETE FROM staged WHERE body = ?", [body.id])?;
        }
        self.put_chunk(body.id, body.full_chunks, &body.last_sealed)
    }

    pub fn drop_body(&self, body: &StagedBody) -> Result<()> {
        if body.is_listed { self.unstage(body.id) } else { Ok(()) }
    }

    /// Finds room for a body's last chunk and `more` bytes, or drops the body.
    pub fn make_room_for(&mut self, body: &StagedBody, more: usize) -> Result<()> {
        let room = self.make_room(body.unwritten_bytes() + more as u64);
        if room.is_err() {
            self.drop_body(body)?;
        }
        room
    }

    /// Erases what a crash left staged, and returns the highest body number in use.
    pub(super) fn recover_bodies(&self) -> Result<i64> {
        self.column("SELECT body FROM staged", [])?
            .into_iter()
            .try_for_each(|id| self.unstage(id))?;
        Ok(self.value("SELECT max(place) FROM chunks", [])?.unwrap_or(0) >> CHUNK_BITS)
    }

    fn unstage(&self, body: i64) -> Result<()> {
        self.run("DELETE FROM staged WHERE body = ?", [body])?;
        self.erase_body(body)
    }

    fn put_chunk(&self, body: i64, number: u32, sealed: &[u8]) -> Result<()> {
        let place = body << CHUNK_BITS | i64::from(number);
        self.run("INSERT INTO chunks VALUES (?, ?)", params![place, sealed]).map(drop)
    }
}
