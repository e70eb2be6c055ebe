//! A request body, held whole so that it can be resent: in memory while small, else on disk.

use std::fs::File;
use std::io::{self, Read};
use std::mem::take;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use super::Gathered;
use crate::bounds::{Lease, SPOOL_FILES};
use crate::descriptors::Use;

const MAX_IN_MEMORY: usize = 1 << 20;
/// How much of a large body is read, sealed or stored at a time.
pub const CHUNK: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum PayloadError {
    #[error("too many large request bodies are in flight")]
    TooMany,
    #[error("cannot spool the request body to store.dir: {0}")]
    Disk(#[from] io::Error),
}

pub struct Payload {
    content: Content,
}

#[derive(Clone)]
enum Content {
    Memory(Bytes),
    Spooled(Arc<Spool>),
}

/// A file with no name, which a crash cannot leave behind.
struct Spool {
    file: File,
    len: u64,
    last_read: Mutex<Option<Instant>>,
    _slot: Lease,
}

impl Content {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Spooled(spool) => spool.len,
        }
    }

    /// Blocks, if spooled.
    fn chunk_at(&self, offset: u64) -> io::Result<Bytes> {
        let len = (self.len() - offset).min(CHUNK as u64) as usize;
        match self {
            Self::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + len)),
            Self::Spooled(spool) => {
                let mut chunk = vec![0; len];
                spool.file.read_exact_at(&mut chunk, offset)?;
                Ok(chunk.into())
            }
        }
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        Self { content: Content::Memory(bytes) }
    }
}

impl Payload {
    pub fn len(&self) -> u64 {
        self.content.len()
    }

    pub fn in_memory(&self) -> Option<&Bytes> {
        match &self.content {
            Content::Memory(bytes) => Some(bytes),
            Content::Spooled(_) => None,
        }
    }

    /// When a part of a spooled body was last taken for sending.
    pub fn last_progress(&self) -> Option<Instant> {
        match &self.content {
            Content::Memory(_) => None,
            Content::Spooled(spool) => *spool.last_read.lock(),
        }
    }

    pub fn body(&self) -> PayloadBody {
        PayloadBody { content: self.content.clone(), offset: 0, reading: None }
    }

    /// Runs `scan` over the bytes: off this thread, if they are on disk.
    pub async fn scan<T: Send + 'static>(
        &self,
        scan: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        match self.content.clone() {
            Content::Memory(bytes) => scan(&mut &bytes[..]),
            Content::Spooled(spool) => {
                spawn_blocking(move || scan(&mut SpoolReader(spool, 0))).await?
            }
        }
    }
}

struct SpoolReader(Arc<Spool>, u64);

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.file.read_at(buffer, self.1)?;
        self.1 += read as u64;
        Ok(read)
    }
}

/// One pass over a payload.
pub struct PayloadBody {
    content: Content,
    offset: u64,
    reading: Option<JoinHandle<io::Result<Bytes>>>,
}

impl Body for PayloadBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if this.is_end_stream() {
            return Poll::Ready(None);
        }
        let chunk = match &this.content {
            Content::Memory(_) => this.content.chunk_at(this.offset)?,
            Content::Spooled(spool) => {
                let reading = this.reading.get_or_insert_with(|| {
                    let (content, offset) = (this.content.clone(), this.offset);
                    spawn_blocking(move || content.chunk_at(offset))
                });
                let read = ready!(Pin::new(reading).poll(cx));
                this.reading = None;
                *spool.last_read.lock() = Some(Instant::now());
                read??
            }
        };
        this.offset += chunk.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.offset == self.content.len()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.content.len() - self.offset)
    }
}

/// Collects a payload, and moves it to a file in `dir` if it outgrows memory.
pub struct PayloadWriter<'a> {
    dir: &'a Path,
    /// What is not yet on disk.
    held: Gathered,
    spool: Option<Spool>,
}

impl<'a> PayloadWriter<'a> {
    pub fn new(dir: &'a Path) -> Self {
        Self::expecting(0, dir)
    }

    pub fn expecting(len: u64, dir: &'a Path) -> Self {
        let in_memory = if len <= MAX_IN_MEMORY as u64 { len as usize } else { 0 };
        Self { dir, held: Gathered::expecting(in_memory), spool: None }
    }

    pub fn len(&self) -> u64 {
        self.spool.as_ref().map_or(0, |spool| spool.len) + self.held.len() as u64
    }

    pub async fn push(&mut self, piece: Bytes) -> Result<(), PayloadError> {
        let most = if self.spool.is_some() { CHUNK } else { MAX_IN_MEMORY };
        if !self.held.push(piece) || self.held.len() > most {
            Box::pin(self.flush()).await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), PayloadError> {
        let (bytes, spool, dir) =
            (take(&mut self.held).into_bytes(), self.spool.take(), self.dir.to_owned());
        let write = spawn_blocking(move || {
            let mut spool = match spool {
                Some(spool) => spool,
                None => Spool {
                    _slot: SPOOL_FILES.take_one().ok_or(PayloadError::TooMany)?,
                    file: Use::Request.claim(tempfile::tempfile_in(dir)?)?,
                    len: 0,
                    last_read: Mutex::new(None),
                },
            };
            spool.file.write_all_at(&bytes, spool.len)?;
            spool.len += bytes.len() as u64;
            Ok::<_, PayloadError>(spool)
        });
        self.spool = Some(write.await.map_err(io::Error::from)??);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Payload, PayloadError> {
        if self.spool.is_some() {
            Box::pin(self.flush()).await?;
        }
        let content = match self.spool.take() {
            Some(spool) => Content::Spooled(Arc::new(spool)),
            None => Content::Memory(self.held.into_bytes()),
        };
        Ok(Payload { content })
    }
}
