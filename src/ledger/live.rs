//! What the ledger knows of a request while it is under way, and what its success means.

use std::time::Duration;

use tokio::time::Instant;

use super::identity::{self, Identity};
use super::life::{self, Event};
use super::watched::Watch;
use super::{Ledger, Place};
use crate::message::Request;
use crate::stamp::Stamp;
use crate::store::{Digest, Result, Tx};
use crate::terms::State;

/// How long a live request waits on the store when it has no entry to write. The change is still
/// made, in its turn.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) const TWIN_SUCCEEDED: (Event, &str) =
    (Event::TwinSucceeded, "an identical request succeeded");
pub(super) const OVERTAKEN: (Event, &str) =
    (Event::Overtaken, "a newer write with its order key succeeded");

/// A request between its arrival and its answer.
pub struct Live<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) upstream: &'a str,
    pub(super) request: &'a Request,
    pub(super) arrival: u64,
    pub(super) order_key: Option<(String, Digest)>,
    /// Set where it has, or may have, a twin.
    pub(super) twin: Option<(Identity, Place<'a>)>,
    watch: Option<Watch<'a>>,
}

impl Ledger {
    /// Takes note of a request, and gives it a place in its order if it has an order key.
    pub fn arrive<'a>(
        &'a self,
        upstream: &'a str,
        request: &'a Request,
        order_key: Option<String>,
        now: Instant,
    ) -> (Live<'a>, Option<Place<'a>>) {
        let arrival = self.arrivals.next(now);
        let order_key = order_key.map(|text| {
            let digest = identity::order_digest(&self.store.key, upstream, &text);
            (text, digest)
        });
        let place = order_key.as_ref().map(|(_, digest)| self.lines.join(*digest, arrival));
        (
            Live { ledger: self, upstream, request, arrival, order_key, twin: None, watch: None },
            place,
        )
    }
}

impl Live<'_> {
    /// Keeps replay away from an identical entry while this request is under way.
    pub async fn meet_twins(&mut self) {
        let Ledger { recall, watched, store, .. } = self.ledger;
        if self.twin.is_some() || (watched.is_empty() && recall.is_empty()) {
            return;
        }
        let endpoint = identity::endpoint(&store.key, self.upstream, self.request);
        if watched.may_hold(endpoint) || recall.may_hold(&endpoint) {
            self.identify().await;
        }
    }

    pub(super) async fn identify(&mut self) -> Option<Identity> {
        if self.twin.is_none() {
            let identity = identity::identity(&self.ledger.store.key, self.upstream, self.request);
            // Its hashers take kilobytes, which every request's future would otherwise carry.
            let identity = Box::pin(identity).await.ok()?;
            self.twin = Some((identity, self.ledger.lines.join(identity.request, self.arrival)));
        }
        self.twin.as_ref().map(|(identity, _)| *identity)
    }

    /// Its client has left or soon may, and could send it again before it is stored. From now on,
    /// such a twin's success is noticed.
    pub async fn watch_for_twins(&mut self) {
        if self.watch.is_none() {
            let endpoint = identity::endpoint(&self.ledger.store.key, self.upstream, self.request);
            self.watch = Some(self.ledger.watched.add(endpoint));
            self.identify().await;
        }
    }

    /// Whether older writes with its order key are waiting to be redelivered.
    pub async fn is_behind_scheduled(&self) -> bool {
        let Some(key) = self.stored_order_key() else { return false };
        let arrival = self.arrival;
        let older =
            self.ledger.store.write(move |tx| tx.in_order(key, State::Scheduled, 0..arrival, 1));
        // If the store cannot say, sending is still safe: its success overtakes them.
        matches!(tokio::time::timeout(PATIENCE, older).await, Ok(Ok(older)) if !older.is_empty())
    }

    fn stored_order_key(&self) -> Option<Digest> {
        self.order_key.as_ref().map(|(_, key)| *key).filter(|key| self.ledger.recall.may_hold(key))
    }

    /// Resolves its twins and overtakes older writes, on disk before its client hears of it.
    pub async fn succeeded(&mut self) {
        self.meet_twins().await;
        let Ledger { lines, recall, .. } = self.ledger;
        let identity = self.twin.as_ref().map(|(identity, _)| *identity);
        let digests =
            [identity.map(|twin| twin.request), self.order_key.as_ref().map(|(_, key)| *key)];
        digests.into_iter().flatten().for_each(|digest| lines.succeeded(digest, self.arrival));
        let success = Success {
            identity: identity.filter(|twin| recall.may_hold(&twin.request)),
            order_key: self.stored_order_key(),
            arrival: self.arrival,
        };
        if success.identity.is_some() || success.order_key.is_some() {
            let recorded =
                self.ledger.write_without_fail(move |tx| success.apply(tx, Stamp::now()));
            let _ = Box::pin(tokio::time::timeout(PATIENCE, recorded)).await;
        }
    }
}

/// A request that succeeded, live or resent.
#[derive(Clone, Copy)]
pub(super) struct Success {
    pub identity: Option<Identity>,
    pub order_key: Option<Digest>,
    pub arrival: u64,
}

impl Success {
    pub fn apply(self, tx: &Tx, now: Stamp) -> Result<()> {
        if let Some(identity) = self.identity {
            for twin in tx.twins(identity.request)? {
                let (event, note) = match twin.credential == Some(identity.credential) {
                    true => TWIN_SUCCEEDED,
                    false => (Event::TwinSucceededAsOther, "it succeeded with another credential"),
                };
                life::apply(tx, twin, event, note, now)?;
            }
        }
        let Some(key) = self.order_key else { return Ok(()) };
        for state in [State::Scheduled, State::Pending, State::Quarantined] {
            let mut from = 0;
            while let Some(older) = tx.in_order(key, state, from..self.arrival, 1)?.pop() {
                // One that is being shipped stays as it is, and must be stepped over.
                from = older.arrival + u64::from(older.shipping);
                life::apply(tx, older, OVERTAKEN.0, OVERTAKEN.1, now)?;
            }
        }
        Ok(())
    }
}
