//! Shipping: handing dead letters to object storage, for pods whose disk will not outlive them.

mod bucket;

use std::sync::Arc;
use std::time::Duration;

use metrics::counter;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use bucket::Bucket;

use crate::config::{self, ConfigError};
use crate::ledger::{Export, Ledger};
use crate::stamp::Stamp;
use crate::store::{Entry, Filter, Pager};
use crate::telemetry::rarely;
use crate::terms::State;

const BATCH_ENTRIES: usize = 2000;
const BATCH_BYTES: u64 = 2 << 20;
/// The bounds on how often it looks, which is a quarter of `after`.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const LONGEST_PERIOD: Duration = Duration::from_secs(15);

pub struct Shipper {
    ledger: Arc<Ledger>,
    bucket: Bucket,
    after: Duration,
}

/// Checks the settings, and connects to nothing.
pub fn bucket(settings: &config::Ship) -> Result<Bucket, ConfigError> {
    Bucket::open(&settings.to).map_err(|error| ConfigError(format!("store.ship.to: {error}")))
}

impl Shipper {
    pub fn new(ledger: Arc<Ledger>, settings: &config::Ship) -> Result<Self, ConfigError> {
        Ok(Self { ledger, bucket: bucket(settings)?, after: settings.after })
    }

    /// Ships what waits for an operator until `stop`, and then all that is open. The caller bounds
    /// the time that that may take.
    pub async fn run(self, stop: CancellationToken) {
        let steadily = async {
            loop {
                let unattended = [State::Pending, State::Review, State::Quarantined];
                self.try_to_ship(&unattended, Stamp::now() - self.after).await;
                sleep((self.after / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)).await;
            }
        };
        stop.run_until_cancelled(steadily).await;
        while !self.try_to_ship(&State::OPEN, Stamp(i64::MAX)).await {
            sleep(SHORTEST_PERIOD).await;
        }
    }

    /// Says whether all went.
    async fn try_to_ship(&self, states: &[State], failed_before: Stamp) -> bool {
        let Err(error) = self.ship(states, failed_before).await else { return true };
        counter!("spillway_ship_errors_total").increment(1);
        rarely!(error, %error, "cannot ship dead letters; they stay on this disk");
        false
    }

    async fn ship(&self, states: &[State], failed_before: Stamp) -> anyhow::Result<()> {
        let unconfirmed = self.ledger.store.read(|db| db.shipping()).await?;
        self.upload(unconfirmed).await?;
        let filter = Filter { until: Some(failed_before), ..Filter::default() };
        let mut pager = Pager::new(filter.or_states(states));
        while let batch = self.next_batch(&mut pager, failed_before).await?
            && !batch.is_empty()
        {
            // While the bucket is plainly down, entries stay this proxy's to deliver.
            self.bucket.answers().await?;
            self.upload(self.ledger.freeze(batch).await?).await?;
        }
        Ok(())
    }

    /// Imported entries are left out: they are in a bucket or a file already.
    async fn next_batch(
        &self,
        pager: &mut Pager,
        failed_before: Stamp,
    ) -> anyhow::Result<Vec<Entry>> {
        let mut moved = pager.clone();
        let reading = self.ledger.store.read(move |db| {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BATCH_ENTRIES
                && bytes < BATCH_BYTES
                && let page = moved.next_page(db)?
                && !page.is_empty()
            {
                for entry in page {
                    if entry.last_failed_at <= failed_before
                        && !entry.in_flight
                        && !db.was_imported(entry.id)?
                    {
                        bytes += entry.size;
                        batch.push(entry);
                    }
                }
            }
            Ok((batch, moved))
        });
        let (batch, moved) = reading.await?;
        *pager = moved;
        Ok(batch)
    }

    async fn upload(&self, frozen: Vec<Entry>) -> anyhow::Result<()> {
        if frozen.is_empty() {
            return Ok(());
        }
        let today = &Stamp::now().to_string()[.."YYYY-MM-DD".len()];
        let name = format!("date={today}/{}.jsonl", uuid::Uuid::now_v7());
        let mut file = self.bucket.create(&name);
        let mut export = Export::of(frozen.clone());
        loop {
            let piece;
            (piece, export) =
                self.ledger.store.read(|db| Ok((export.next_piece(db)?, export))).await?;
            if piece.is_empty() {
                break;
            }
            file.put(piece.into()).await?;
        }
        file.shutdown().await?;
        let count = frozen.len();
        self.ledger.shipped(frozen, name.clone()).await?;
        counter!("spillway_dead_letters_shipped_total").increment(count as u64);
        rarely!(info, count, file = name, "shipped dead letters");
        Ok(())
    }
}
