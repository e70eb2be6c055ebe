//! Stopping: drain, deliver what can still be delivered, then cut, all within `shutdown_grace`.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::App;
use crate::alerts::{LastWord, RunEnd};
use crate::stamp::Stamp;
use crate::store::Filter;
use crate::terms::State;

/// The end of the grace is kept for storing the calls that have to be cut.
const RESERVE: Duration = Duration::from_secs(2);

/// The last part of the grace is for shipping what is left, where that is configured.
const SHIPPING_SHARE: f64 = 0.4;

impl App {
    /// Ends all requests and resends. `impatience`, a second signal, ends the wait for redelivery.
    pub async fn drain(&mut self, impatience: impl Future<Output = ()>) {
        let hub = self.hub.clone();
        let grace = hub.active.load().config.shutdown_grace;
        let for_shipping = if hub.ledger.store.settings.ship.is_some() {
            grace.mul_f64(SHIPPING_SHARE)
        } else {
            Duration::ZERO
        };
        let (ends, reserve) =
            (Instant::now() + grace - for_shipping, RESERVE.min((grace - for_shipping) / 5));
        tracing::info!(?grace, "shutting down");
        self.grace_ends = ends + for_shipping - reserve / 4;
        hub.shutdown.drain.cancel();
        hub.tasks.close();
        // Resends stop being started a little early, so that few have to be cut.
        let last_start = ends - reserve * 2;
        let drained = async {
            hub.tasks.wait().await;
            while self.has_redeliveries_before(last_start).await {
                sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            _ = timeout_at(last_start, drained) => {}
            () = impatience => {}
        }
        self.redelivery.drain.cancel();
        let finished = async || tokio::join!(hub.tasks.wait(), self.redelivering.wait());
        let _ = timeout_at(ends - reserve, finished()).await;
        hub.shutdown.cut.cancel();
        let _ = timeout_at(ends - reserve / 2, finished()).await;
        self.stop_engines.cancel();
        let engines_stopped = timeout_at(self.grace_ends - reserve / 2, self.engines.wait()).await;
        if engines_stopped.is_err() && !for_shipping.is_zero() {
            tracing::error!(
                "shipping did not finish within shutdown_grace; what is open is on this disk alone"
            );
        }
    }

    /// The last words, after `drain`.
    pub async fn finish(self, run: Option<RunEnd>) {
        let _ = timeout_at(self.grace_ends, self.log_what_remains()).await;
        let (last_word, engine) = self.alerting;
        let _ = last_word.send(LastWord { run, by: self.grace_ends });
        let _ = timeout_at(self.grace_ends, engine).await;
        let _ = timeout_at(self.grace_ends, self.hub.ledger.store.writer().checkpoint()).await;
    }

    async fn has_redeliveries_before(&self, time: Instant) -> bool {
        let (active, time) = (self.hub.active.load_full(), Stamp::now() + (time - Instant::now()));
        let due = self.hub.ledger.store.read(move |db| {
            // Asked before and after, so that an entry that is claimed or freed meanwhile is seen.
            let mut any = !db.in_flight()?.is_empty();
            for name in
                db.redelivering()?.iter().filter(|name| active.upstreams.contains_key(*name))
            {
                any |= db.soonest_attempt(name)?.is_some_and(|soonest| soonest < time);
            }
            Ok(any || !db.in_flight()?.is_empty())
        });
        due.await.unwrap_or(false)
    }

    async fn log_what_remains(&self) {
        // Through the writer, so that whatever was queued there is committed first.
        let open = Filter::default().or_states(&State::OPEN);
        match self.hub.ledger.store.write(move |tx| tx.stats(&open, Stamp::now())).await {
            Ok(open) if open.count == 0 => tracing::info!("stopped with no dead letters open"),
            Ok(open) => {
                let [scheduled, pending, review, quarantined] =
                    State::OPEN.map(|state| open.by_state.get(&state).copied().unwrap_or(0));
                let dir = self.hub.ledger.store.dir().display();
                tracing::warn!(
                    open = open.count, scheduled, pending, review, quarantined, %dir,
                    "stopped with dead letters open; keep the store"
                );
            }
            Err(error) => tracing::error!(%error, "stopped, and cannot count dead letters"),
        }
    }
}
