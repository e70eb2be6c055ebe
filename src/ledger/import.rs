//! Taking in exported entries. An entry is taken once, ever, and is never sent by itself.

#[cfg(test)]
mod tests;

use std::pin::pin;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use uuid::Uuid;

use super::export::{Blob, ChunkLine, Chunks, FORMAT, Record, Sealed};
use super::life::{Event, Open, derive_columns};
use super::{Ledger, identity};
use crate::message::{Payload, PayloadWriter};
use crate::stamp::Stamp;
use crate::store::{Entry, Key, Part, Result, StagedBody, Tx};
use crate::terms::Outcome;

const MAX_LINE: u64 = 128 << 20;
const BATCH_BYTES: usize = 1 << 20;
const MAX_ERRORS: usize = 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Imported {
    pub imported: u64,
    pub already_here: u64,
    /// Lines that could not be read, and what was wrong with the first few.
    pub failed: u64,
    pub errors: Vec<String>,
}

#[derive(Deserialize)]
struct EntryLine {
    id: Uuid,
    sealed: Sealed,
}

/// An entry that is ready for the writer.
struct Arrival {
    entry: Entry,
    sealed_dossier: Vec<u8>,
    bodies: Vec<StagedBody>,
}

/// The chunks that have been read ahead of an entry's own line.
struct Bodies<'a> {
    of: Uuid,
    parts: [(PayloadWriter<'a>, Chunks); 2],
}

struct Import<'a> {
    ledger: &'a Ledger,
    key: &'a Key,
    /// The number of the line being read.
    line: u64,
    bodies: Option<Bodies<'a>>,
    batch: Vec<Arrival>,
    result: Imported,
}

impl Imported {
    /// Adds the result for another file.
    pub fn add(&mut self, file: &str, other: Self) {
        self.imported += other.imported;
        self.already_here += other.already_here;
        self.failed += other.failed;
        self.errors.extend(other.errors.iter().map(|error| format!("{file}: {error}")));
        self.errors.truncate(MAX_ERRORS);
    }
}

impl Ledger {
    /// `key` is that of the store that the lines came from. A bad line stops no other.
    pub async fn import(&self, lines: impl AsyncBufRead, key: &Key) -> Result<Imported> {
        let mut import = Import {
            ledger: self,
            key,
            line: 0,
            bodies: None,
            batch: Vec::new(),
            result: Imported::default(),
        };
        let (mut lines, mut line, mut batch_bytes) = (pin!(lines), Vec::new(), 0);
        for number in 1u64.. {
            import.line = number;
            line.clear();
            if lines.as_mut().take(MAX_LINE).read_until(b'\n', &mut line).await? == 0 {
                break;
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty()
                && let Err(problem) = import.read(text).await
            {
                let problem = match problem.downcast() {
                    Ok(crate::store::StoreError::Unreadable(_)) => {
                        "its sealed part is damaged".into()
                    }
                    Ok(store_error) => return Err(store_error),
                    Err(problem) => problem.to_string(),
                };
                import.fail(format!("line {number}: {problem}"));
            }
            batch_bytes += line.len();
            if batch_bytes >= BATCH_BYTES {
                import.commit().await?;
                batch_bytes = 0;
            }
        }
        if let Some(Bodies { of, .. }) = import.bodies.take() {
            import.fail(format!("the input ends in the middle of entry {of}"));
        }
        import.commit().await?;
        Ok(import.result)
    }
}

impl<'a> Import<'a> {
    fn fail(&mut self, problem: String) {
        self.result.failed += 1;
        self.result.errors.extend((self.result.errors.len() < MAX_ERRORS).then_some(problem));
    }

    fn bodies_of(&mut self, id: Uuid) -> Bodies<'a> {
        if let Some(Bodies { of, .. }) = self.bodies.take_if(|bodies| bodies.of != id) {
            self.fail(format!("line {}: the rest of entry {of} is missing before it", self.line));
        }
        let fresh = || Bodies {
            of: id,
            parts: [(); 2]
                .map(|()| (PayloadWriter::new(self.ledger.store.dir()), Chunks::default())),
        };
        self.bodies.take().unwrap_or_else(fresh)
    }

    async fn add_chunk(
        &self,
        id: Uuid,
        (body, chunks): &mut (PayloadWriter<'_>, Chunks),
        chunk: Blob,
    ) -> anyhow::Result<()> {
        let plain = self.key.open(id, Part::Chunk(chunks.count), chunk.0)?;
        chunks.add(&plain);
        Ok(body.push(plain.into()).await?)
    }

    async fn read(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let EntryLine { id, sealed } = match serde_json::from_slice(line) {
            Ok(entry) => entry,
            Err(error) => {
                let not_ours = |_| anyhow::anyhow!("not a line of `dlq export` ({error})");
                let ChunkLine { chunk_of, of_original, chunk } =
                    serde_json::from_slice(line).map_err(not_ours)?;
                let mut bodies = self.bodies_of(chunk_of);
                self.add_chunk(chunk_of, &mut bodies.parts[usize::from(of_original)], chunk)
                    .await?;
                self.bodies = Some(bodies);
                return Ok(());
            }
        };
        let Bodies { parts, .. } = self.bodies_of(id);
        anyhow::ensure!(
            sealed.format <= FORMAT,
            "it has format {}; use a newer release",
            sealed.format
        );
        anyhow::ensure!(
            sealed.key_id == self.key.id(),
            "it was sealed with another key; name that key with --key-file"
        );
        let record: Record =
            serde_json::from_slice(&self.key.open(id, Part::Export, sealed.record.0)?)?;
        anyhow::ensure!(
            record.full_chunks == [parts[0].1.count, parts[1].1.count],
            "lines with parts of its body are missing"
        );
        let (mut bodies, mut digests) = (Vec::new(), Vec::new());
        for (mut part, last) in
            parts.into_iter().zip([sealed.body].into_iter().chain(sealed.original))
        {
            self.add_chunk(id, &mut part, last).await?;
            digests.push(part.1.digest());
            bodies.push(part.0.finish().await?);
        }
        anyhow::ensure!(
            record.digests.as_ref().is_none_or(|exported| *exported == digests),
            "its body is not the one that was exported"
        );
        let arrival = self.prepare(record, bodies).await?;
        self.batch.push(arrival);
        Ok(())
    }

    /// Digests are keyed, so they are made again under this store's key.
    async fn prepare(&self, record: Record, mut payloads: Vec<Payload>) -> anyhow::Result<Arrival> {
        let Record { mut entry, dossier, .. } = record;
        let store = &self.ledger.store;
        let mut bodies = Vec::new();
        for payload in &payloads {
            bodies.push(store.stage(entry.id, payload).await?);
        }
        (entry.body, entry.original_body) =
            (bodies[0].id, bodies.get(1).map(|original| original.id));
        (entry.arrival, entry.shipping) = (record.arrival, false);
        entry.order_key = dossier
            .order_key
            .as_ref()
            .map(|text| identity::order_digest(&store.key, &entry.upstream, text));
        if let Some(body) = payloads.pop().filter(|_| record.can_recur) {
            let request = dossier.request(entry.method.parse()?, body);
            let identity = identity::identity(&store.key, &entry.upstream, &request).await?;
            (entry.identity, entry.credential) =
                (Some(identity.request), Some(identity.credential));
        }
        let mut open = Open { entry, dossier: Some(dossier), now: Stamp::now() };
        open.on(Event::HandedToOperator, "it is no longer redelivered");
        open.note("it was imported");
        if record.in_flight {
            open.entry.outcome = Outcome::Unknown;
        }
        open.age();
        let sealed_dossier =
            open.dossier.map(|dossier| dossier.seal(&store.key, open.entry.id)).unwrap_or_default();
        Ok(Arrival { entry: open.entry, sealed_dossier, bodies })
    }

    async fn commit(&mut self) -> Result<()> {
        let batch = std::mem::take(&mut self.batch);
        let entries: Vec<_> = batch.iter().map(|arrival| &arrival.entry).collect();
        let _spilling = self.ledger.remember(entries).await;
        let taking = move |tx: &mut Tx| {
            batch.into_iter().map(|arrival| arrival.store(tx)).collect::<Result<Vec<_>>>()
        };
        for is_new in self.ledger.store.write(taking).await? {
            *(if is_new { &mut self.result.imported } else { &mut self.result.already_here }) += 1;
        }
        Ok(())
    }
}

impl Arrival {
    fn store(mut self, tx: &mut Tx) -> Result<bool> {
        if tx.was_imported(self.entry.id)? || tx.entry(self.entry.id)?.is_some() {
            return self.bodies.iter().try_for_each(|body| tx.drop_body(body)).map(|()| false);
        }
        for body in &self.bodies {
            tx.make_room_for(body, self.sealed_dossier.len())?;
        }
        self.bodies.iter().try_for_each(|body| tx.keep_body(body))?;
        derive_columns(tx, &mut self.entry, Stamp::now())?;
        tx.insert(&mut self.entry, &self.sealed_dossier)?;
        tx.note_imported(self.entry.id).map(|()| true)
    }
}
