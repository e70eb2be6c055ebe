//! What time does to entries: expiry, retention, and forgetting closed ones.

use std::sync::Arc;
use std::time::Duration;

use super::Ledger;
use super::life::Open;
use crate::stamp::Stamp;
use crate::store::{DigestColumn, Result, Tx};
use crate::telemetry::rarely;

const PERIOD: Duration = Duration::from_secs(1);
/// The filter is judged stale, or not, once in this many periods.
const PERIODS_PER_REBUILD: u64 = 10;
const BATCH: u32 = 256;

impl Ledger {
    /// Runs until dropped.
    pub async fn keep_up(self: Arc<Self>) {
        for period in 0.. {
            let rebuild = period % PERIODS_PER_REBUILD == 0;
            let kept = async {
                if rebuild {
                    self.rebuild_recall().await?;
                }
                self.expire(Stamp::now()).await
            };
            if let Err(error) = kept.await {
                rarely!(error, %error, "the store's upkeep failed");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    pub(super) async fn expire(&self, now: Stamp) -> Result<()> {
        let expire_some = move |tx: &mut Tx| {
            let expired = tx.expired(now, BATCH)?;
            let count = expired.len();
            for entry in expired {
                let mut open = Open::new(tx, entry, now)?;
                open.age();
                open.save(tx)?;
            }
            Ok(count)
        };
        while self.store.write(expire_some).await? == BATCH as usize {}

        let closed_before = now - self.store.settings.keep_closed;
        let erase_some = move |tx: &mut Tx| {
            let closed = tx.closed_before(closed_before, BATCH)?;
            closed.iter().try_for_each(|entry| tx.erase(entry))?;
            Ok(closed.len() + tx.erase_audit(closed_before, BATCH)?)
        };
        let mut erased = 0;
        while let count @ 1.. = self.store.write(erase_some).await? {
            erased += count;
        }
        // The few pages of a steady trickle are reused soon enough.
        if erased >= BATCH as usize { self.store.give_back_space().await } else { Ok(()) }
    }

    pub(super) async fn rebuild_recall(self: &Arc<Self>) -> Result<()> {
        if self.recall.is_empty() {
            return Ok(());
        }
        let (open, _) = self.backlog().await?;
        if !self.recall.is_stale(open.count) {
            return Ok(());
        }
        self.recall.start_rebuild();
        // Whatever went into the older generation alone is committed once this returns.
        drop(self.spilling.write().await);
        let ledger = self.clone();
        self.store
            .read(move |db| {
                db.each_digest(DigestColumn::Identity, |digest| {
                    ledger.recall.add_identity(digest)
                })?;
                db.each_digest(DigestColumn::OrderKey, |digest| ledger.recall.add(&digest))
            })
            .await?;
        self.recall.finish_rebuild();
        Ok(())
    }
}
