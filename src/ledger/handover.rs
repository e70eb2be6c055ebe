//! Handing entries to another owner. An entry is frozen, on disk, before its upload can start, and
//! from then on nothing here sends or changes it: so it has one owner even if the upload's fate is
//! never known. It is uploaded until that is confirmed; an import drops the repeats.

use super::Ledger;
use super::life::{Event, Open};
use crate::stamp::Stamp;
use crate::store::{Entry, Result};

impl Ledger {
    /// Freezes those that are still as they were seen, and returns them.
    pub async fn freeze(&self, seen: Vec<Entry>) -> Result<Vec<Entry>> {
        let freezing = self.write_if_up_to_date(move |tx| {
            let mut frozen = Vec::new();
            for seen in seen {
                let is_same = |entry: &Entry| {
                    !entry.in_flight
                        && (entry.state, entry.occurrences) == (seen.state, seen.occurrences)
                };
                if let Some(entry) = tx.entry(seen.id)?.filter(is_same) {
                    let mut open = Open::new(tx, entry, Stamp::now())?;
                    open.entry.shipping = true;
                    // One that cannot be read would fail its whole batch, for ever.
                    if open.dossier.is_some()
                        && tx.chunks(seen.id, open.entry.body).take(4).all(|chunk| chunk.is_ok())
                    {
                        frozen.push(open.save(tx)?);
                    }
                }
            }
            Ok(frozen)
        });
        freezing.await
    }

    pub async fn shipped(&self, frozen: Vec<Entry>, to: String) -> Result<()> {
        let closing = self.store.write(move |tx| {
            for entry in frozen.iter().filter_map(|entry| tx.entry(entry.id).transpose()) {
                let mut open = Open::new(tx, entry?, Stamp::now())?;
                open.on(Event::Shipped, &format!("to {to}"));
                open.save(tx)?;
            }
            Ok(())
        });
        closing.await.inspect(|()| self.scheduled.notify_one())
    }
}
