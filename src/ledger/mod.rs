//! The life of dead letters: who owns each, which are the same request, and in what order they go.

mod arrivals;
mod claim;
mod export;
mod failure;
mod handover;
mod identity;
mod import;
mod life;
mod lines;
mod live;
#[cfg(test)]
mod model_test;
mod recall;
mod spill;
mod triage;
mod upkeep;
mod view;
mod watched;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Notify, RwLock, RwLockReadGuard, oneshot};
use uuid::Uuid;

pub use claim::{Blame, Claim, Claimant, Skip};
pub use export::Export;
pub use failure::{Failure, Trail};
pub use identity::order_key;
pub use import::Imported;
pub use lines::Place;
pub use live::Live;
pub use spill::{Context, Receipt, Spill};
pub use triage::{Decided, Decision};
pub use view::{AnswerView, Lens, Text, View, gist, write_body};

use crate::config;
use crate::stamp::Stamp;
use crate::store::{Entry, Filter, Result, Stats, Store, StoreError, Tx};
use crate::telemetry::rarely;
use crate::terms::State;

const REFUSAL_STANDS: Duration = Duration::from_mins(15);
const MAX_MERGES_NOTED: usize = 50_000;

pub struct Ledger {
    pub store: Store,
    /// Signals that an entry may have become due for redelivery.
    pub scheduled: Notify,
    arrivals: arrivals::Arrivals,
    lines: Arc<lines::Lines>,
    recall: recall::Recall,
    /// Held shared from when an entry is put in `recall` until it is committed.
    spilling: RwLock<()>,
    watched: watched::Watched,
    /// Changes that must be made before anything is resent, and that the store has refused so far.
    unrecorded: Arc<AtomicUsize>,
    /// When a request could not be stored, if none has been since.
    refused_at: Mutex<Option<Stamp>>,
    /// Some of the entries that requests have been merged into since the start.
    merged_into: Mutex<HashSet<Uuid>>,
}

impl Ledger {
    pub async fn open(settings: &config::Store) -> Result<Arc<Self>> {
        let store = Store::open(settings).await?;
        let (highest_arrival, is_new) = store
            .write(|tx| {
                claim::recover(tx, Stamp::now())?;
                Ok((tx.highest_arrival()?, tx.last_seq()? == 0))
            })
            .await?;
        let recall = recall::Recall::default();
        if is_new {
            recall.finish_rebuild();
        }
        Ok(Arc::new(Self {
            store,
            scheduled: Notify::new(),
            arrivals: arrivals::Arrivals::after(highest_arrival),
            lines: Arc::default(),
            recall,
            spilling: RwLock::default(),
            watched: watched::Watched::default(),
            unrecorded: Arc::default(),
            refused_at: Mutex::default(),
            merged_into: Mutex::default(),
        }))
    }

    /// The open entries, and the bytes of the store that are in use.
    pub async fn backlog(&self) -> Result<(Stats, u64)> {
        let open = Filter::default().or_states(&State::OPEN);
        self.store.read(move |db| Ok((db.stats(&open, Stamp::now())?, db.used_bytes()?))).await
    }

    /// How many entries in `states` have a failure since the `start` of this process.
    pub async fn count_since(&self, start: Stamp, states: &[State]) -> Result<u64> {
        let chosen = Filter::default().or_states(states);
        let ids: Vec<_> = self.merged_into.lock().iter().copied().collect();
        let older = (!ids.is_empty()).then(|| Filter {
            ids,
            until: Some(Stamp(start.0 - 1)),
            ..chosen.clone()
        });
        let filters = older.into_iter().chain([Filter { since: Some(start), ..chosen }]);
        self.store
            .read(move |db| filters.map(|filter| Ok(db.stats(&filter, Stamp::now())?.count)).sum())
            .await
    }

    /// Whether the last request that should have been stored could not be, lately.
    pub fn is_refusing(&self) -> bool {
        self.refused_at.lock().is_some_and(|at| Stamp::now().since(at) < REFUSAL_STANDS)
    }

    /// Puts entries' digests in the filter. Hold the guard until they are committed.
    async fn remember<'a>(
        &self,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> RwLockReadGuard<'_, ()> {
        let spilling = self.spilling.read().await;
        for entry in entries {
            if let Some(identity) = entry.identity {
                self.recall.add_identity(identity);
            }
            if let Some(key) = entry.order_key {
                self.recall.add(&key);
            }
            self.arrivals.pass(entry.arrival);
        }
        spilling
    }

    fn note_stored(&self, stored: &Result<Receipt>) {
        *self.refused_at.lock() = stored.is_err().then(Stamp::now);
        if let Ok(Receipt { id, is_merged: true, .. }) = stored
            && let mut merged_into = self.merged_into.lock()
            && merged_into.len() < MAX_MERGES_NOTED
        {
            merged_into.insert(*id);
        }
        if stored.as_ref().is_ok_and(|receipt| receipt.state == State::Scheduled) {
            self.scheduled.notify_one();
        }
    }

    /// Makes a change that lets an entry be sent, unless what was delivered is not all on record.
    fn write_if_up_to_date<T: Send + 'static, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static>(
        &self,
        change: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let unrecorded = self.unrecorded.clone();
        self.store.write(move |tx| match unrecorded.load(SeqCst) {
            0 => change(tx),
            _ => Err(StoreError::Full("earlier deliveries could not be recorded yet")),
        })
    }

    /// Makes a change without which a resend could repeat a request. If the store refuses it, the
    /// result is None, it is tried again until it is taken, and until then nothing can be claimed.
    fn write_without_fail<
        T: Send + 'static,
        F: Fn(&mut Tx) -> Result<T> + Send + Sync + 'static,
    >(
        &self,
        change: F,
    ) -> impl Future<Output = Option<T>> + use<T, F> {
        let (change, writer) = (Arc::new(change), self.store.writer());
        let attempt = move || {
            let change = change.clone();
            move |tx: &mut Tx| change(tx)
        };
        let (unrecorded, runtime) = (self.unrecorded.clone(), Handle::current());
        let (caller, answer) = oneshot::channel();
        // On the writer's thread, so that no claim can slip in between the failure and its count.
        self.store.writer().write_then(attempt(), move |made| {
            if let Err(error) = &made {
                rarely!(
                    error, %error,
                    "cannot record a delivery; nothing is resent until it is recorded"
                );
                unrecorded.fetch_add(1, SeqCst);
                runtime.spawn(async move {
                    while writer.write(attempt()).await.is_err() {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    unrecorded.fetch_sub(1, SeqCst);
                });
            }
            let _ = caller.send(made.ok());
        });
        async { answer.await.ok().flatten() }
    }
}
