//! Redelivery of accepted writes: a task for each upstream that has any, which starts gently.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::queue::SUSPECT_STRIKES;
use super::resend::{How, Resent, Trouble, resend};
use crate::hub::Hub;
use crate::ledger::Claimant;
use crate::message::split_target;
use crate::shutdown::Shutdown;
use crate::stamp::Stamp;
use crate::store::{Entry, Result};
use crate::telemetry::rarely;
use crate::upstream::{Role, Upstream};

/// The longest that a new entry, or a change in the upstream, goes unnoticed.
const TICK: Duration = Duration::from_millis(100);
const BATCH: u32 = 256;
const MAX_IN_FLIGHT: usize = 64;
/// Entries a second at the start, and after an outage.
const FIRST_RATE: f64 = 50.0;
/// Added to the rate by each success, which doubles it every 0.4 seconds.
const RATE_GAIN: f64 = 1.75;
/// Taken off by each failure, so that the rate holds when about 30% fail.
const RATE_LOSS: f64 = 4.0;
const MAX_RATE: f64 = 50_000.0;
const FAILURES_TO_START_OVER: u32 = 8;
/// The pause after an entry that has failed before while others succeeded. It keeps such entries
/// too rare to open a breaker, and is short so that they do not hold up the rest.
const SUSPECT_PAUSE: Duration = Duration::from_millis(150);

/// Runs until `shutdown` is drained and the resends under way have ended.
pub async fn redeliver(hub: Arc<Hub>, shutdown: Shutdown) {
    let (mut running, mut couriers) = (HashSet::new(), JoinSet::new());
    while !shutdown.drain.is_cancelled() {
        let waiting = hub.ledger.store.read(|db| db.redelivering()).await;
        let waiting = waiting
            .inspect_err(|error| rarely!(error, %error, "cannot look for entries to redeliver"));
        for name in waiting.unwrap_or_default() {
            if hub.active.load().upstreams.contains_key(&name) && running.insert(name.clone()) {
                couriers.spawn(Courier::new(hub.clone(), name, shutdown.clone()).run());
            }
        }
        shutdown.drain.run_until_cancelled(sleep(TICK / 2)).await;
        tokio::select! {
            () = hub.ledger.scheduled.notified() => {}
            Some(Ok(name)) = couriers.join_next() => { running.remove(&name); }
            () = shutdown.drain.cancelled() => {}
            () = sleep(TICK * 20) => {}
        }
    }
    while couriers.join_next().await.is_some() {}
}

/// Redelivers one upstream's entries, soonest due first.
struct Courier {
    hub: Arc<Hub>,
    name: String,
    shutdown: Shutdown,
    due: VecDeque<Entry>,
    in_flight: JoinSet<(Entry, Result<Resent>)>,
    sending: HashSet<Uuid>,
    rate: f64,
    failures: u32,
    next_start: Instant,
    /// The proof of health on which entries were last brought forward, and when that was.
    hastened: Option<(u64, Instant)>,
}

impl Courier {
    fn new(hub: Arc<Hub>, name: String, shutdown: Shutdown) -> Self {
        let (due, in_flight, sending) = Default::default();
        Self {
            hub,
            name,
            shutdown,
            due,
            in_flight,
            sending,
            rate: FIRST_RATE,
            failures: 0,
            next_start: Instant::now(),
            hastened: None,
        }
    }

    async fn run(mut self) -> String {
        while !self.shutdown.drain.is_cancelled() {
            let look_again = match self.start_what_is_due().await {
                Ok(Some(at)) => at,
                Ok(None) => break,
                Err(error) => {
                    rarely!(error, upstream = self.name, %error, "cannot redeliver");
                    Instant::now() + TICK * 10
                }
            };
            tokio::select! {
                Some(Ok(done)) = self.in_flight.join_next() => self.settle(done),
                () = sleep_until(look_again) => {}
            }
            while let Some(Ok(done)) = self.in_flight.try_join_next() {
                self.settle(done);
            }
        }
        while self.in_flight.join_next().await.is_some() {}
        self.name
    }

    /// Returns when to look again, or None if there is nothing left to do.
    async fn start_what_is_due(&mut self) -> Result<Option<Instant>> {
        let active = self.hub.active.load_full();
        let Some(upstream) = active.upstreams.get(&self.name) else { return Ok(None) };
        self.hasten_if_healthy(upstream).await?;
        if self.due.is_empty() {
            let name = self.name.clone();
            let next = self.hub.ledger.store.read(move |db| db.next_due(&name, BATCH)).await?;
            if next.is_empty() && self.in_flight.is_empty() {
                return Ok(None);
            }
            self.due.extend(next.into_iter().filter(|entry| !self.sending.contains(&entry.id)));
        }
        let now = Instant::now();
        let mut look_again = now + TICK;
        while let Some(entry) = self.due.front() {
            let route = upstream
                .route(&entry.method.parse().unwrap_or_default(), split_target(&entry.target).0);
            let outage = route.circuit.breaker.outage(&route.policy.breaker);
            let window = if outage.is_some() || self.failures > 1 {
                1
            } else {
                (self.rate / FIRST_RATE * 4.0) as usize
            };
            let until_due = entry.next_attempt_at.unwrap_or_default().since(Stamp::now());
            if !until_due.is_zero() {
                self.due.clear();
                return Ok(Some(look_again.min(now + until_due)));
            } else if let Some(blocked) =
                route.circuit.breaker.blocked(&route.policy.breaker, now.into_std())
            {
                // Entries on other routes may still go.
                look_again =
                    look_again.min(blocked.next_probe.map_or(look_again, Instant::from_std));
                (self.rate, self.failures) = (FIRST_RATE, 0);
                self.due.pop_front();
            } else if self.in_flight.len() >= window.min(MAX_IN_FLIGHT) {
                break;
            } else if now < self.next_start {
                return Ok(Some(look_again.min(self.next_start)));
            } else if let Some(entry) = self.due.pop_front() {
                self.start(entry, now);
            }
        }
        Ok(Some(look_again))
    }

    fn start(&mut self, entry: Entry, now: Instant) {
        // Timers tick once a millisecond, so a high rate needs a little catching up.
        self.next_start = self.next_start.max(now - Duration::from_millis(5))
            + Duration::from_secs_f64(1.0 / self.rate);
        let role = Role::Redelivery { tried_before: entry.attempts > 0 };
        let how = How {
            by: Claimant::Redelivery,
            role,
            headers: None,
            answers: None,
            shutdown: self.shutdown.clone(),
        };
        let hub = self.hub.clone();
        self.sending.insert(entry.id);
        self.in_flight.spawn(async move {
            let resent = resend(&hub, &entry, &how).await;
            (entry, resent)
        });
    }

    fn settle(&mut self, (entry, resent): (Entry, Result<Resent>)) {
        self.sending.remove(&entry.id);
        let pause = match resent.map(|resent| resent.trouble()) {
            Ok(None | Some(Trouble::Entry)) => {
                (self.rate, self.failures) = ((self.rate + RATE_GAIN).min(MAX_RATE), 0);
                return;
            }
            Ok(Some(Trouble::Held)) => {
                self.rate = (self.rate - RATE_LOSS).max(FIRST_RATE);
                return;
            }
            Ok(Some(_)) if entry.strikes >= SUSPECT_STRIKES => SUSPECT_PAUSE,
            Ok(Some(_)) => {
                self.failures += 1;
                let kept = if self.failures < FAILURES_TO_START_OVER {
                    self.rate - RATE_LOSS
                } else {
                    0.0
                };
                self.rate = kept.max(FIRST_RATE);
                Duration::from_millis(32) * ((1 << (self.failures - 1).min(6)) - 1)
            }
            Err(error) => {
                rarely!(error, upstream = self.name, %error, "cannot redeliver");
                TICK * 10
            }
        };
        self.next_start = self.next_start.max(Instant::now() + pause);
    }

    /// A success, live or resent, ends the backoff of entries that failed before it.
    async fn hasten_if_healthy(&mut self, upstream: &Upstream) -> Result<()> {
        let now = Instant::now();
        if let Some(proof) = upstream.proof_of_health()
            && self.hastened.is_none_or(|(seen, at)| proof != seen && now >= at + TICK * 5)
        {
            (self.hastened, self.failures, self.next_start) = (Some((proof, now)), 0, now);
            let name = self.name.clone();
            self.hub.ledger.store.write(move |tx| tx.hasten(&name, Stamp::now())).await?;
        }
        Ok(())
    }
}
