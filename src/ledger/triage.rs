//! An operator's decisions: closing entries, setting them aside, erasing them, fixing a body.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Ledger;
use super::life::{self, Event, Open};
use crate::message::{Payload, describe_new_body};
use crate::stamp::Stamp;
use crate::store::{Entry, Filter, Pager, Result, StagedBody, Tx};
use crate::terms::{State, term};

term! {
    Decision { Discard, Quarantine, Purge }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Decided {
    pub changed: u64,
    /// Selected, but being resent, or in a state that the decision does not apply to.
    pub skipped: u64,
}

impl Decision {
    fn default_states(self) -> &'static [State] {
        match self {
            Self::Discard => &State::OPEN,
            Self::Quarantine => &[State::Scheduled, State::Pending, State::Review],
            Self::Purge => &State::CLOSED,
        }
    }

    /// Says whether the entry was changed.
    fn apply(self, tx: &Tx, entry: Entry, note: &str) -> Result<bool> {
        let event = match self {
            Self::Purge if !entry.state.is_open() => return tx.erase(&entry).map(|()| true),
            Self::Discard if !entry.in_flight => Event::Discarded,
            Self::Quarantine if !entry.in_flight => Event::Quarantined,
            _ => return Ok(false),
        };
        Ok(life::apply(tx, entry, event, note, Stamp::now())?.is_some())
    }
}

impl Ledger {
    /// Applies a decision a page at a time, so that other writes go on meanwhile.
    pub async fn decide(
        &self,
        decision: Decision,
        filter: Filter,
        note: Option<String>,
    ) -> Result<Decided> {
        let note = note.map_or("by an operator".into(), |note| format!("by an operator: {note}"));
        let mut pager = Pager::new(filter.or_states(decision.default_states()));
        let mut decided = Decided::default();
        loop {
            let note = note.clone();
            let deciding = self.store.write(move |tx| {
                let page = pager.next_page(tx)?;
                let changes: Result<Vec<_>> =
                    page.into_iter().map(|entry| decision.apply(tx, entry, &note)).collect();
                Ok((pager, changes?))
            });
            let changes;
            (pager, changes) = deciding.await?;
            if changes.is_empty() {
                break;
            }
            for changed in changes {
                if changed {
                    decided.changed += 1;
                } else {
                    decided.skipped += 1;
                }
            }
        }
        // Closing an entry may have let the next in its order go.
        self.scheduled.notify_one();
        if decision == Decision::Purge {
            self.store.give_back_space().await?;
            *self.refused_at.lock() = None;
        }
        Ok(decided)
    }

    /// Replaces an entry's body, and keeps the one that it arrived with. False if the entry is
    /// closed or being resent.
    pub async fn fix(&self, id: Uuid, body: &Payload) -> Result<bool> {
        let len = body.len();
        let body = self.store.stage(id, body).await?;
        self.store.write(move |tx| replace_body(tx, id, &body, len)).await
    }
}

fn replace_body(tx: &mut Tx, id: Uuid, body: &StagedBody, len: u64) -> Result<bool> {
    tx.make_room_for(body, 0)?;
    let can_change = |entry: &Entry| entry.state.is_open() && !entry.in_flight && !entry.shipping;
    let Some(entry) = tx.entry(id)?.filter(can_change) else {
        tx.drop_body(body)?;
        return Ok(false);
    };
    tx.keep_body(body)?;
    let mut open = Open::new(tx, entry, Stamp::now())?;
    let replaced = std::mem::replace(&mut open.entry.body, body.id);
    match open.entry.original_body {
        None => open.entry.original_body = Some(replaced),
        // What it replaces was an earlier fix.
        Some(_) => tx.erase_body(replaced)?,
    }
    if let Some(dossier) = &mut open.dossier {
        describe_new_body(&mut dossier.headers, len);
    }
    open.entry.strikes = 0;
    open.note("its body was fixed");
    open.save(tx)?;
    Ok(true)
}
