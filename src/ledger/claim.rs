//! Claiming an entry for a resend, and recording how that ended.
//!
//! A claim is on disk before the request is sent. So no two replayers send one entry, and after a
//! crash the entries that may have reached the API are known.

use std::sync::Arc;

use uuid::Uuid;

use super::failure::{Failure, Trail};
use super::identity::Identity;
use super::life::{self, Event, Open};
use super::live::Success;
use super::{Ledger, Place};
use crate::message::Request;
use crate::stamp::Stamp;
use crate::store::{Dossier, Entry, Filter, Result, StoreError, Tx};
use crate::terms::{Outcome, State};

#[derive(Clone)]
pub enum Claimant {
    Redelivery,
    Operator { filter: Arc<Filter>, started: Stamp, to_new_url: bool },
}

/// Why an entry was not sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Skip {
    #[error("it is closed, or its state has changed")]
    StateChanged,
    #[error("another replay has it")]
    Taken,
    #[error("its caller is sending it again")]
    TwinInFlight,
    #[error("an older write with its order key is still open")]
    BehindOlder(Uuid),
    #[error("the wait that the API asked for has not ended")]
    TooEarly,
    #[error("it may have been applied and is no longer safe to repeat, so it is in review")]
    Unsafe,
    #[error("its upstream's url has changed; --to-new-url sends it there")]
    UrlChanged,
    #[error("its upstream is not in the configuration")]
    NoUpstream,
    #[error("it is being shipped")]
    Shipping,
    #[error("it is damaged")]
    Damaged,
}

/// Whose fault a failed resend was.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Blame {
    Entry,
    /// The entry keeps the failure that it is listed by, so that the same filter finds it again.
    Upstream,
    /// A redelivery counts against an entry only once others are seen to succeed.
    Undecided,
}

/// An entry that this process alone may send. It must be handed to `Ledger::finish`.
pub struct Claim<'a> {
    pub entry: Entry,
    pub dossier: Dossier,
    pub request: Request,
    pub place: Option<Place<'a>>,
    /// Its place among identical requests, where its caller's own retry would show.
    pub twins: Option<Place<'a>>,
}

/// An entry, its dossier, and the first chunk of its body.
type Claimed = (Entry, Dossier, Vec<u8>);

impl Claimant {
    /// Why `entry` may not be sent to `url` now, as far as the entry alone shows.
    pub fn objection(
        &self,
        entry: &Entry,
        dossier: Option<&Dossier>,
        url: &str,
        now: Stamp,
    ) -> Option<Skip> {
        let (wanted, tried, any_url) = match self {
            Self::Redelivery => (entry.next_attempt_at.is_some_and(|due| due <= now), false, false),
            Self::Operator { filter, started, to_new_url } => (
                entry.state.is_open() && filter.allows(entry.state),
                entry.resent_at.is_some_and(|at| at >= *started),
                *to_new_url,
            ),
        };
        let is_decided = matches!(entry.state, State::Review | State::Quarantined);
        match dossier {
            _ if entry.shipping => Some(Skip::Shipping),
            _ if entry.in_flight || tried => Some(Skip::Taken),
            _ if !wanted => Some(Skip::StateChanged),
            _ if !is_decided && entry.is_unsafe_to_resend(now) => Some(Skip::Unsafe),
            None => Some(Skip::Damaged),
            Some(dossier) if dossier.url != url && !any_url => Some(Skip::UrlChanged),
            _ if entry.not_before.is_some_and(|at| now < at) => Some(Skip::TooEarly),
            _ => None,
        }
    }

    /// Naming an entry is the operator's word that it may pass older ones.
    fn older_in_the_way(&self, tx: &Tx, entry: &Entry) -> Result<Option<Uuid>> {
        let named = matches!(self, Self::Operator { filter, .. } if !filter.ids.is_empty());
        for state in [State::Scheduled, State::Pending] {
            let Some(older) = life::older_in_order(tx, entry, state)? else { continue };
            let blocks = match self {
                Self::Redelivery => state == State::Scheduled || older.in_flight,
                Self::Operator { filter, .. } => {
                    !named || older.in_flight || filter.ids.contains(&older.id)
                }
            };
            if blocks {
                return Ok(Some(older.id));
            }
        }
        Ok(None)
    }

    fn claim(&self, tx: &Tx, id: Uuid, url: &str) -> Result<Result<Claimed, Skip>> {
        let Some(entry) = tx.entry(id)? else { return Ok(Err(Skip::StateChanged)) };
        let mut open = Open::new(tx, entry, Stamp::now())?;
        let first_chunk = match tx.chunk(id, open.entry.body, 0) {
            Err(StoreError::Unreadable(_)) => None,
            chunk => Some(chunk?.0),
        };
        let dossier = open.dossier.as_ref().filter(|_| first_chunk.is_some());
        let mut objection = self.objection(&open.entry, dossier, url, open.now);
        if objection.is_none() {
            objection = self.older_in_the_way(tx, &open.entry)?.map(Skip::BehindOlder);
        }
        let Some(skip) = objection else {
            let Open { mut entry, dossier, now } = open;
            tx.mark_in_flight(&mut entry, now)?;
            return Ok(dossier
                .zip(first_chunk)
                .map(|(dossier, chunk)| (entry, dossier, chunk))
                .ok_or(Skip::Damaged));
        };
        match skip {
            Skip::Unsafe => open.doubt_if_unsafe(),
            Skip::Damaged => _ = open.on(Event::Rejected, "it cannot be unsealed"),
            Skip::UrlChanged => {
                _ = open.on(Event::HandedToOperator, "its upstream's url has changed")
            }
            Skip::BehindOlder(_) if matches!(self, Self::Redelivery) => {}
            _ => return Ok(Err(skip)),
        }
        open.save(tx)?;
        Ok(Err(skip))
    }
}

impl Ledger {
    /// Claims `entry`, to be sent to `url`.
    pub async fn claim(
        &self,
        entry: &Entry,
        url: String,
        by: Claimant,
    ) -> Result<Result<Claim<'_>, Skip>> {
        // Joined before the claim, so that a success from now on is seen in the line, and an
        // earlier one at the writer.
        let twins = entry.identity.map(|identity| self.lines.join(identity, entry.arrival));
        let mut place = entry.order_key.map(|key| self.lines.join(key, entry.arrival));
        if twins.as_ref().is_some_and(|twins| !twins.is_alone()) {
            return Ok(Err(Skip::TwinInFlight));
        }
        let id = entry.id;
        let claiming = self.write_if_up_to_date(move |tx| by.claim(tx, id, &url));
        let (entry, dossier, first_chunk) = match claiming.await? {
            Ok(claimed) => claimed,
            Err(skip) => return Ok(Err(skip)),
        };
        let body = self.store.load(id, entry.body, first_chunk).await;
        let (body, method) = match (body, entry.method.parse()) {
            (Ok(body), Ok(method)) => (body, method),
            (Err(error), _) if !matches!(error, StoreError::Unreadable(_)) => {
                self.release(id, |_| ()).await;
                return Err(error);
            }
            _ => {
                self.release(id, |open| _ = open.on(Event::Rejected, "it cannot be unsealed"))
                    .await;
                return Ok(Err(Skip::Damaged));
            }
        };
        if let Some(place) = &mut place {
            place.failed();
        }
        let request = dossier.request(method, body);
        Ok(Ok(Claim { entry, dossier, request, place, twins }))
    }

    /// Records the end of a resend, and returns the entry as it then is.
    pub async fn finish(
        &self,
        claim: &Claim<'_>,
        trail: Trail,
        failure: Option<(Failure, Blame)>,
    ) -> Option<Entry> {
        let entry = &claim.entry;
        let Some((failure, blame)) = failure else {
            let identity = entry.identity.zip(entry.credential);
            let identity = identity.map(|(request, credential)| Identity { request, credential });
            let success = Success { identity, order_key: entry.order_key, arrival: entry.arrival };
            if let Some(key) = entry.order_key {
                self.lines.succeeded(key, entry.arrival);
            }
            let deliver = move |open: &mut Open| {
                trail.clone().record(&mut open.entry, open.dossier.as_mut());
                open.on(Event::Delivered, "a resend succeeded");
            };
            return self.release_then(entry.id, deliver, Some(success)).await;
        };
        let fail = move |open: &mut Open| {
            let before = open.entry.clone();
            open.entry.strikes += u32::from(trail.answer.is_some() && blame != Blame::Undecided);
            open.entry.resent_at =
                open.entry.resent_at.max((trail.attempts > 0).then_some(open.now));
            failure.record(open, trail.clone());
            if let (Blame::Upstream, entry) = (blame, &mut open.entry) {
                (entry.reason, entry.category) = (before.reason, before.category);
                (entry.status, entry.error) = (before.status, before.error);
            }
        };
        self.release(entry.id, fail).await
    }

    async fn release(
        &self,
        id: Uuid,
        change: impl Fn(&mut Open) + Send + Sync + 'static,
    ) -> Option<Entry> {
        self.release_then(id, change, None).await
    }

    async fn release_then(
        &self,
        id: Uuid,
        change: impl Fn(&mut Open) + Send + Sync + 'static,
        success: Option<Success>,
    ) -> Option<Entry> {
        let released = self.write_without_fail(move |tx| {
            let now = Stamp::now();
            let mut saved = None;
            if let Some(entry) = tx.entry(id)? {
                let mut open = Open::new(tx, entry, now)?;
                open.entry.in_flight = false;
                change(&mut open);
                saved = Some(open.save(tx)?);
            }
            success.map_or(Ok(()), |success| success.apply(tx, now))?;
            Ok(saved)
        });
        let entry = released.await.flatten();
        if entry
            .as_ref()
            .is_some_and(|entry| entry.state == State::Scheduled || entry.order_key.is_some())
        {
            self.scheduled.notify_one();
        }
        entry
    }
}

/// Frees the claims that a crash left. Each may have reached the API.
pub fn recover(tx: &Tx, now: Stamp) -> Result<()> {
    for entry in tx.in_flight()? {
        let mut open = Open::new(tx, entry, now)?;
        open.entry.in_flight = false;
        open.entry.outcome = Outcome::Unknown;
        open.note("Spillway stopped while it was being resent");
        open.doubt_if_unsafe();
        open.save(tx)?;
    }
    Ok(())
}
