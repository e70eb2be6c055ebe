//! Storing a request that failed: as a new entry, or merged into its twin's.

use std::time::Duration;

use tokio::sync::Semaphore;
use uuid::Uuid;

use super::Live;
use super::failure::{Failure, Trail, head_secrets};
use super::identity::Identity;
use super::life::{self, Event, Open, derive_columns};
use super::lines::Lines;
use super::live::{OVERTAKEN, TWIN_SUCCEEDED};
use crate::config::Pipeline;
use crate::message::{CHUNK, IDEMPOTENCY_KEY};
use crate::policy::repeat::Repeatable;
use crate::stamp::Stamp;
use crate::store::{Dossier, Entry, Result, StagedBody, StoreError, Tx};
use crate::terms::{Outcome, Reason, State};

/// Sealing copies a request, and in an outage thousands may fail at once. So large ones take turns.
static BYTES_BEING_SEALED: Semaphore = Semaphore::const_new(16 << 20);
const SMALL_REQUEST: usize = 8 << 10;

/// Where in a pipeline a request came from.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Context {
    pub pipeline: Option<String>,
    pub pipeline_version: Option<String>,
    pub run_id: Option<String>,
    pub stage: Option<String>,
    pub partition: Option<String>,
}

impl Context {
    /// Fills in what the configuration says of the pipeline.
    pub fn or(self, configured: &Pipeline) -> Self {
        let pipeline = self.pipeline.or_else(|| configured.name.clone());
        Self { pipeline, pipeline_version: configured.version.clone(), ..self }
    }
}

pub struct Spill {
    pub url: String,
    pub secret_path: bool,
    pub repeatable: Repeatable,
    /// Set if the caller is to get a receipt, which makes Spillway the owner.
    pub redeliver_for: Option<Duration>,
    pub context: Context,
    pub failure: Failure,
    pub trail: Trail,
}

/// An entry that is on disk.
#[derive(Debug, Clone, Copy)]
pub struct Receipt {
    pub id: Uuid,
    pub state: State,
    /// Whether it is an earlier request's, which this one was merged into.
    pub is_merged: bool,
}

impl Live<'_> {
    /// Returns once the entry is synced.
    pub async fn spill(&mut self, spill: Spill) -> Result<Receipt> {
        let stored = self.store(spill).await;
        self.ledger.note_stored(&stored);
        stored
    }

    async fn store(&mut self, spill: Spill) -> Result<Receipt> {
        let (ledger, request) = (self.ledger, self.request);
        let has_own_key = request.has_idempotency_key() && !request.key_added;
        // With a receipt and no key of its own, each request is a new one, however alike.
        let can_recur = spill.redeliver_for.is_none() || has_own_key;
        if can_recur && self.identify().await.is_none() {
            return Err(StoreError::Io("the spooled body cannot be read".into()));
        }
        let _turn = match request.head_len() + request.body.len().min(CHUNK as u64) as usize {
            ..SMALL_REQUEST => None,
            bytes => BYTES_BEING_SEALED.acquire_many(bytes as u32).await.ok(),
        };
        self.meet_twins().await;
        let twin = self.twin.as_ref().map(|(identity, _)| *identity);
        let (failure, trail) = (spill.failure.clone(), spill.trail.clone());
        let mut open = self.new_entry(spill, twin.filter(|_| can_recur));
        let body = ledger.store.stage(open.entry.id, &request.body).await?;
        open.entry.body = body.id;
        // From here on, a success finds it in the filter and queues behind it at the writer.
        let _spilling = ledger.remember([&open.entry]).await;
        let Open { entry, dossier: Some(dossier), now } = open else {
            unreachable!("it was just made")
        };
        let sealed = dossier.seal(&ledger.store.key, entry.id);
        let twin = twin.filter(|twin| ledger.recall.may_hold(&twin.request));
        let new = NewEntry { entry, dossier, sealed, body, failure, trail, now };
        let lines = ledger.lines.clone();
        ledger.store.write(move |tx| new.store(tx, twin, &lines)).await
    }

    fn new_entry(&self, spill: Spill, identity: Option<Identity>) -> Open {
        let Spill { url, secret_path, repeatable, redeliver_for, context, failure, trail } = spill;
        let (request, now) = (self.request, Stamp::now());
        let dossier = Dossier {
            url,
            target: request.target.clone(),
            headers: request.headers.clone(),
            key_added: request.key_added,
            secret_path,
            order_key: self.order_key.as_ref().map(|(text, _)| text.clone()),
            history: Vec::new(),
            response: None,
            changes: Vec::new(),
        };
        let entry = Entry {
            seq: 0,
            id: Uuid::now_v7(),
            state: if redeliver_for.is_some() { State::Scheduled } else { State::Pending },
            upstream: self.upstream.into(),
            method: request.method.to_string(),
            target: head_secrets(&dossier).mask_target(&request.target, secret_path),
            status: None,
            error: String::new(),
            category: failure.category,
            reason: failure.reason,
            outcome: failure.outcome,
            attempts: 0,
            occurrences: 1,
            first_failed_at: now,
            last_failed_at: now,
            pipeline: context.pipeline,
            pipeline_version: context.pipeline_version,
            run_id: context.run_id,
            stage: context.stage,
            partition: context.partition,
            size: request.head_len() as u64 + request.body.len(),
            repeatable,
            first_sent_at: None,
            not_before: None,
            next_attempt_at: None,
            redeliver_until: redeliver_for.map(|duration| now + duration),
            closed_at: None,
            expires_at: None,
            arrival: self.arrival,
            identity: identity.map(|identity| identity.request),
            credential: identity.map(|identity| identity.credential),
            order_key: self.order_key.as_ref().map(|(_, digest)| *digest),
            in_flight: false,
            shipping: false,
            resent_at: None,
            strikes: 0,
            body: 0,
            original_body: None,
        };
        let mut open = Open { entry, dossier: Some(dossier), now };
        failure.record(&mut open, trail);
        open
    }
}

/// An entry that is ready for the writer.
struct NewEntry {
    entry: Entry,
    dossier: Dossier,
    sealed: Vec<u8>,
    body: StagedBody,
    failure: Failure,
    trail: Trail,
    now: Stamp,
}

impl NewEntry {
    /// A success that came before the entry left its mark in the lines alone. Asking here, on the
    /// writer, misses none: any later one is queued behind this.
    fn store(self, tx: &mut Tx, twin: Option<Identity>, lines: &Lines) -> Result<Receipt> {
        let Entry { identity, order_key, arrival, .. } = self.entry;
        let (now, (mut entry, is_merged)) = (self.now, self.insert_or_merge(tx, twin)?);
        for (key, (event, note)) in [(identity, TWIN_SUCCEEDED), (order_key, OVERTAKEN)] {
            if key.is_some_and(|key| lines.has_success_after(key, arrival)) {
                entry = life::apply(tx, entry.clone(), event, note, now)?.unwrap_or(entry);
            }
        }
        Ok(Receipt { id: entry.id, state: entry.state, is_merged })
    }

    fn insert_or_merge(mut self, tx: &mut Tx, twin: Option<Identity>) -> Result<(Entry, bool)> {
        if let Some(twin) = twin
            && let Some(earlier) =
                tx.twins(twin.request)?.into_iter().find(|earlier| self.merges_into(earlier, twin))
            && let earlier @ Open { dossier: Some(_), .. } = Open::new(tx, earlier, self.now)?
        {
            tx.drop_body(&self.body)?;
            return Ok((self.merge(earlier).save(tx)?, true));
        }
        tx.make_room_for(&self.body, self.sealed.len())?;
        tx.keep_body(&self.body)?;
        derive_columns(tx, &mut self.entry, self.now)?;
        tx.insert(&mut self.entry, &self.sealed)?;
        Ok((self.entry, false))
    }

    /// A request that cannot recur still takes over the entry of a caller that never got a receipt.
    fn merges_into(&self, earlier: &Entry, twin: Identity) -> bool {
        // An overtaken write is old data, and the same bytes sent again are new.
        !earlier.shipping
            && earlier.reason != Reason::Overtaken
            && earlier.credential == Some(twin.credential)
            && earlier.order_key == self.entry.order_key
            && (self.entry.identity.is_some() || earlier.state == State::Pending)
    }

    fn merge(self, mut earlier: Open) -> Open {
        let (new, entry) = (self.entry, &mut earlier.entry);
        let both_unknown = entry.outcome == Outcome::Unknown && new.outcome == Outcome::Unknown;
        if let Some(dossier) = earlier.dossier.as_mut().filter(|_| self.dossier.key_added) {
            // Each was sent under a key of its own. Only one key can guard the replay.
            if both_unknown {
                entry.repeatable = new.repeatable.min(entry.repeatable).without_key();
            } else if let Some(key) = self.dossier.headers.get(IDEMPOTENCY_KEY)
                && entry.outcome != Outcome::Unknown
            {
                dossier.headers.insert(IDEMPOTENCY_KEY, key.clone());
                entry.first_sent_at = new.first_sent_at;
            }
        }
        entry.occurrences = entry.occurrences.saturating_add(1);
        entry.last_failed_at = self.now;
        entry.identity = new.identity;
        // The caller's latest word stands in the order, unless it was promised an earlier place.
        if entry.redeliver_until.is_none() {
            entry.arrival = entry.arrival.max(new.arrival);
        }
        entry.redeliver_until = entry.redeliver_until.max(new.redeliver_until);
        for (kept, latest) in [
            (&mut entry.pipeline, new.pipeline),
            (&mut entry.pipeline_version, new.pipeline_version),
            (&mut entry.run_id, new.run_id),
            (&mut entry.stage, new.stage),
            (&mut entry.partition, new.partition),
        ] {
            *kept = latest.or(kept.take());
        }
        self.failure.record(&mut earlier, self.trail);
        if new.redeliver_until.is_some() {
            earlier.on(Event::Accepted, "the caller sent it again and got a receipt");
        }
        earlier
    }
}
