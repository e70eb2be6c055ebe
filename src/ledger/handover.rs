//! Handing entries to another owner. An entry is frozen, on disk, before its upload can start, and
//! from then on nothing here sends or changes it: so it has one owner even if the upload's fate is
//! never known. It is uploaded until that is confirmed; an import drops the repeats.

use super::Ledger;
use super::life::{Event, Open};
use crate::stamp::Stamp;
use crate::store::{Entry, Result, Tx};

impl Ledger {
    /// Freezes those that are still as they were seen, and returns them.
    pub async fn freeze(&self, seen: Vec<Entry>) -> Result<Vec<Entry>> {
        let freeze_all = move |tx: &mut Tx| {
            seen.iter().filter_map(|seen| freeze(tx, seen).transpose()).collect()
        };
        self.write_if_up_to_date(freeze_all).await
    }

    /// Closes frozen entries, whose upload to the file `to` has been confirmed.
    pub async fn shipped(&self, frozen: Vec<Entry>, to: String) -> Result<()> {
        let closing = self.store.write(move |tx| {
            for entry in frozen {
                let Some(entry) = tx.entry(entry.id)? else { continue };
                let mut open = Open::new(tx, entry, Stamp::now())?;
                open.on(Event::Shipped, &format!("to {to}"));
                open.save(tx)?;
            }
            Ok(())
        });
        closing.await?;
        // Closing an entry may have let the next in its order go.
        self.scheduled.notify_one();
        Ok(())
    }
}

fn freeze(tx: &Tx, seen: &Entry) -> Result<Option<Entry>> {
    let Some(entry) = tx.entry(seen.id)? else { return Ok(None) };
    if entry.in_flight || entry.state != seen.state || entry.occurrences != seen.occurrences {
        return Ok(None);
    }
    let mut open = Open::new(tx, entry, Stamp::now())?;
    // One that cannot be read would fail its whole batch, for ever.
    if open.dossier.is_none()
        || tx.chunks(seen.id, open.entry.body).take(4).any(|chunk| chunk.is_err())
    {
        return Ok(None);
    }
    open.entry.shipping = true;
    open.save(tx).map(Some)
}
