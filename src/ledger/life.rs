//! An entry's life: one table of states and events, and the one way to apply it.

use crate::policy::repeat::{KEY_LIFETIME, Repeatable};
use crate::stamp::Stamp;
use crate::store::{Change, Dossier, Entry, Result, StoreError, Tx, push_bounded};
use crate::terms::{Outcome, Reason, State};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Event {
    /// A resend succeeded.
    Delivered,
    /// The caller sent it again, and that succeeded.
    TwinSucceeded,
    /// The same, but with another credential, so perhaps for another account.
    TwinSucceededAsOther,
    /// The caller sent it again, and got a receipt.
    Accepted,
    /// The API may have applied it, and a resend could do so again.
    InDoubt,
    /// The API refused its data, or it cannot be read back.
    Rejected,
    Overtaken,
    /// Spillway no longer redelivers it.
    HandedToOperator,
    Quarantined,
    Discarded,
    Shipped,
}

/// The state after `event`, or None where the event changes nothing.
pub fn next(state: State, event: Event) -> Option<State> {
    use Event as On;
    use State::*;
    match (state, event) {
        (Resolved | Discarded | Shipped, _) => None,
        (_, On::Delivered) => Some(Resolved),
        (_, On::Shipped) => Some(Shipped),
        (_, On::Discarded) => Some(Discarded),
        (Scheduled | Pending | Review, On::Quarantined) => Some(Quarantined),
        (Scheduled | Pending | Quarantined, On::TwinSucceeded) => Some(Resolved),
        (Scheduled | Pending | Quarantined, On::TwinSucceededAsOther | On::Overtaken) => {
            Some(Review)
        }
        (Scheduled | Pending | Quarantined, On::InDoubt | On::Rejected) => Some(Review),
        (Pending, On::Accepted) => Some(Scheduled),
        (Scheduled, On::HandedToOperator) => Some(Pending),
        _ => None,
    }
}

/// An entry that is being changed.
pub struct Open {
    pub entry: Entry,
    /// None if it is damaged: the entry can still be closed or set aside.
    pub dossier: Option<Dossier>,
    pub now: Stamp,
}

impl Open {
    pub fn new(tx: &Tx, entry: Entry, now: Stamp) -> Result<Self> {
        let dossier = match tx.dossier(&entry) {
            Err(StoreError::Unreadable(_)) => None,
            dossier => Some(dossier?),
        };
        Ok(Self { entry, dossier, now })
    }

    /// Applies `event`, and says whether it changed the state.
    pub fn on(&mut self, event: Event, note: &str) -> bool {
        let is_frozen = self.entry.shipping && !matches!(event, Event::Shipped | Event::Discarded);
        let Some(state) = next(self.entry.state, event).filter(|_| !is_frozen) else {
            return false;
        };
        self.entry.state = state;
        if event == Event::Overtaken {
            self.entry.reason = Reason::Overtaken;
        }
        self.note(note);
        true
    }

    pub fn note(&mut self, note: &str) {
        if let Some(dossier) = &mut self.dossier {
            let change = Change { at: self.now, state: self.entry.state, note: note.into() };
            push_bounded(&mut dossier.changes, change);
        }
    }

    /// Sends it to review if a resend could now repeat it.
    pub fn doubt_if_unsafe(&mut self) {
        if self.entry.is_unsafe_to_resend(self.now) {
            let note = match self.entry.repeatable {
                Repeatable::ByKey => {
                    "it may have been applied, and its idempotency key has expired"
                }
                _ => "it may have been applied, and is not safe to repeat",
            };
            self.on(Event::InDoubt, note);
        }
    }

    /// Applies what the passing of time has done.
    pub fn age(&mut self) {
        if self.entry.state != State::Quarantined {
            self.doubt_if_unsafe();
        }
        if self.entry.redeliver_until.is_some_and(|end| end <= self.now) {
            self.on(Event::HandedToOperator, "dead_letter.redeliver_for has passed");
        }
    }

    /// Writes it back, and lets the next in its order go if it no longer stands in the way.
    pub fn save(mut self, tx: &Tx) -> Result<Entry> {
        let order_key = self.entry.order_key;
        derive_columns(tx, &mut self.entry, self.now)?;
        tx.update(&self.entry)?;
        if let Some(dossier) = &self.dossier {
            tx.put_dossier(&self.entry, dossier)?;
        }
        if let Some(key) = order_key
            && let Some(mut first) =
                tx.in_order(key, State::Scheduled, 0..i64::MAX as u64, 1)?.pop()
            && first.next_attempt_at.is_none()
        {
            derive_columns(tx, &mut first, self.now)?;
            tx.update(&first)?;
        }
        Ok(self.entry)
    }
}

/// Applies one event to an entry as it is stored. None if that changed nothing.
pub fn apply(tx: &Tx, entry: Entry, event: Event, note: &str, now: Stamp) -> Result<Option<Entry>> {
    let mut open = Open::new(tx, entry, now)?;
    open.on(event, note).then(|| open.save(tx)).transpose()
}

/// Sets the columns that follow from an entry's state.
pub fn derive_columns(tx: &Tx, entry: &mut Entry, now: Stamp) -> Result<()> {
    let is_due = entry.state == State::Scheduled
        && !entry.in_flight
        && !entry.shipping
        && older_in_order(tx, entry, State::Scheduled)?.is_none();
    let soonest = entry.next_attempt_at.unwrap_or(now);
    entry.next_attempt_at = is_due.then(|| soonest.max(entry.not_before.unwrap_or_default()));

    let relies_on_key = entry.outcome == Outcome::Unknown && entry.repeatable == Repeatable::ByKey;
    let key_expires = entry.first_sent_at.filter(|_| relies_on_key).map(|at| at + KEY_LIFETIME);
    entry.expires_at = match entry.state {
        _ if entry.shipping => None,
        State::Scheduled => key_expires.into_iter().chain(entry.redeliver_until).min(),
        State::Pending => key_expires,
        _ => None,
    };
    if !entry.state.is_open() {
        entry.closed_at.get_or_insert(now);
        entry.shipping = false;
        (entry.identity, entry.credential, entry.order_key) = (None, None, None);
    }
    Ok(())
}

/// The oldest entry in `state` that has the same order key and arrived earlier.
pub fn older_in_order(tx: &Tx, entry: &Entry, state: State) -> Result<Option<Entry>> {
    let Some(key) = entry.order_key else { return Ok(None) };
    Ok(tx.in_order(key, state, 0..entry.arrival, 1)?.pop().filter(|older| older.id != entry.id))
}
