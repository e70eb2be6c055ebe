//! The pieces of a body, gathered in memory and counted against the bound on such bytes.

use std::mem::take;

use bytes::Bytes;

use crate::bounds::{BUFFERED_BYTES, Lease};

/// So little still lies in its connection's own buffer, and is not counted.
const UNCOUNTED: usize = 8 << 10;

#[derive(Default)]
pub struct Gathered {
    /// Most bodies are one piece, which needs no copy.
    first: Bytes,
    joined: Vec<u8>,
    expected: usize,
    lease: Option<Lease>,
}

/// Bytes that stay counted for as long as anyone holds them, hyper included.
struct Counted {
    bytes: Bytes,
    _lease: Lease,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Gathered {
    pub fn expecting(len: usize) -> Self {
        Self { expected: len, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.first.len() + self.joined.len()
    }

    /// Adds a piece, and says whether all bodies together are still within their bound.
    pub fn push(&mut self, piece: Bytes) -> bool {
        // A piece keeps the whole buffer that it was read into, which may be much larger.
        let is_worth_copying = piece.len() > UNCOUNTED && BUFFERED_BYTES.is_under_pressure();
        if self.len() == 0 && !is_worth_copying {
            self.first = piece;
        } else {
            self.joined.reserve_exact(take(&mut self.expected));
            self.joined.extend_from_slice(&take(&mut self.first));
            self.joined.extend_from_slice(&piece);
        }
        let len = self.len();
        len <= UNCOUNTED || self.lease.get_or_insert_with(|| BUFFERED_BYTES.lease()).grow_to(len)
    }

    pub fn into_bytes(self) -> Bytes {
        let bytes = if self.joined.is_empty() { self.first } else { self.joined.into() };
        match self.lease {
            Some(lease) => Bytes::from_owner(Counted { bytes, _lease: lease }),
            None => bytes,
        }
    }
}
