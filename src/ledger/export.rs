//! Entries as JSON Lines: the masked view, for people and queries, beside the sealed original.

use std::io::Write;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::View;
use crate::store::{Db, Dossier, Entry, Filter, Pager, Part, Result, StoreError, base64_text};

/// The version of these lines.
pub(super) const FORMAT: u32 = 1;
const PIECE: usize = 256 << 10;

/// All that an import trusts. The view beside it can be edited, and changes nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub entry: Entry,
    pub dossier: Dossier,
    pub arrival: u64,
    pub can_recur: bool,
    pub in_flight: bool,
    /// The number of lines with full chunks, for the body and for the one before a fix.
    pub full_chunks: [u32; 2],
    /// The digest of each body. Both are sealed alike, so only this says which is which.
    /// Early exports have none.
    pub digests: Option<Vec<String>>,
}

/// The chunks of one body that have passed so far.
#[derive(Clone, Default)]
pub(super) struct Chunks {
    pub count: u32,
    hasher: blake3::Hasher,
}

impl Chunks {
    pub fn add(&mut self, plain: &[u8]) -> &Self {
        self.count += 1;
        self.hasher.update(plain);
        self
    }

    pub fn digest(&self) -> String {
        self.hasher.finalize().to_string()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Blob(#[serde(with = "base64_text")] pub Vec<u8>);

#[derive(Serialize, Deserialize)]
pub(super) struct Sealed {
    pub format: u32,
    pub key_id: String,
    pub record: Blob,
    /// The last chunk of each body, which for most is all of it.
    pub body: Blob,
    pub original: Option<Blob>,
}

/// A full chunk of a large body, on a line of its own ahead of its entry.
#[derive(Serialize, Deserialize)]
pub(super) struct ChunkLine {
    pub chunk_of: Uuid,
    pub of_original: bool,
    pub chunk: Blob,
}

/// An export in progress, which can be written a bounded piece at a time.
pub struct Export {
    pager: Pager,
    /// Last first.
    page: Vec<Entry>,
    /// Lines of chunks written so far for the entry at the end of `page`.
    full_chunks: [Chunks; 2],
    pub exported: u64,
}

impl Export {
    pub fn new(filter: Filter) -> Self {
        Self {
            pager: Pager::new(filter),
            page: Vec::new(),
            full_chunks: Default::default(),
            exported: 0,
        }
    }

    /// An export of entries that have been chosen already.
    pub fn of(mut entries: Vec<Entry>) -> Self {
        entries.reverse();
        Self { page: entries, ..Self::new(Filter { limit: Some(0), ..Filter::default() }) }
    }

    /// Writes one line, or returns false at the end.
    fn write_line(&mut self, db: &Db, out: &mut Vec<u8>) -> Result<bool> {
        if self.page.is_empty() {
            self.page = self.pager.next_page(db)?;
            self.page.reverse();
        }
        let Some(entry) = self.page.last() else { return Ok(false) };
        match next_line(db, entry, &mut self.full_chunks, out) {
            Ok(false) => return Ok(true),
            Ok(true) => self.exported += 1,
            // It was erased after its page was read.
            Err(StoreError::Unreadable(id)) if db.entry(id)?.is_none() => {}
            Err(error) => return Err(error),
        }
        self.page.pop();
        self.full_chunks = Default::default();
        Ok(true)
    }

    /// The next few lines: none at the end.
    pub fn next_piece(&mut self, db: &Db) -> Result<Vec<u8>> {
        let mut piece = Vec::new();
        while piece.len() < PIECE && self.write_line(db, &mut piece)? {}
        Ok(piece)
    }
}

/// Writes an entry's next line, and says whether that was its last.
fn next_line(
    db: &Db,
    entry: &Entry,
    full_chunks: &mut [Chunks; 2],
    out: &mut Vec<u8>,
) -> Result<bool> {
    let (mut last_chunks, mut digests) = ([None, None], Vec::new());
    for (which, body) in [Some(entry.body), entry.original_body].into_iter().enumerate() {
        let Some(body) = body else { continue };
        let number = full_chunks[which].count;
        let (plain, more) = db.chunk(entry.id, body, number)?;
        let chunk = Blob(db.key.seal(entry.id, Part::Chunk(number), &plain));
        if more {
            full_chunks[which].add(&plain);
            return line(out, &ChunkLine { chunk_of: entry.id, of_original: which == 1, chunk })
                .map(|()| false);
        }
        last_chunks[which] = Some(chunk);
        digests.push(full_chunks[which].clone().add(&plain).digest());
    }
    let [body, original] = last_chunks;
    let dossier = db.dossier(entry)?;
    let view = View::of(db, entry.clone(), &dossier, false)?;
    let record = Record {
        entry: entry.clone(),
        dossier,
        arrival: entry.arrival,
        can_recur: entry.identity.is_some(),
        in_flight: entry.in_flight,
        full_chunks: full_chunks.each_ref().map(|chunks| chunks.count),
        digests: Some(digests),
    };
    let record = db.key.seal(
        entry.id,
        Part::Export,
        &serde_json::to_vec(&record).map_err(std::io::Error::from)?,
    );
    let body = body.ok_or(StoreError::Unreadable(entry.id))?;
    let sealed =
        Sealed { format: FORMAT, key_id: db.key.id().into(), record: Blob(record), body, original };

    #[derive(Serialize)]
    struct EntryLine {
        #[serde(flatten)]
        view: View,
        sealed: Sealed,
    }
    line(out, &EntryLine { view, sealed }).map(|()| true)
}

fn line(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}
