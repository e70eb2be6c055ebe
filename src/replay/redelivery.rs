//! Redelivery of accepted writes: a task for each upstream that has any, which starts gently.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::queue::SUSPECT_STRIKES;
use super::resend::{Answers, How, Resent, Trouble, resend};
use crate::hub::Hub;
use crate::ledger::Claimant;
use crate::message::split_target;
use crate::shutdown::Shutdown;
use crate::stamp::Stamp;
use crate::store::{Entry, Result};
use crate::telemetry::rarely;
use crate::upstream::{Role, Route, Upstream};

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
    detour: Option<Detour>,
    rate: f64,
    failures: u32,
    /// How many routes had an open breaker at the last look.
    outages: usize,
    next_start: Instant,
    /// The proof of health on which entries were last brought forward, and when that was.
    hastened: Option<(u64, Instant)>,
}

/// A way past the entries of routes whose breakers are open, to the healthy ones behind them.
struct Detour {
    after: (Stamp, i64),
    /// When to start from the first entry again: later after passing many, as that takes time.
    ends: Instant,
}

impl Detour {
    fn past(entry: &Entry, so_far: Option<Self>, at_least_until: Instant) -> Self {
        let ends = so_far.map_or(at_least_until, |so_far| so_far.ends.max(at_least_until));
        Self {
            after: (entry.next_attempt_at.unwrap_or_default(), entry.seq),
            ends: ends + Duration::from_micros(50),
        }
    }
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
            detour: None,
            rate: FIRST_RATE,
            failures: 0,
            outages: 0,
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
        let now = Instant::now();
        let next_tick = now + TICK;
        // An API that has just come back gets a gentle start, whoever found it so.
        let outages = upstream.routes.iter().filter_map(Route::outage).count();
        if outages < std::mem::replace(&mut self.outages, outages) {
            (self.rate, self.failures) = (FIRST_RATE, 0);
        }
        let blocked_until = |route: &Route| {
            let blocked = route.blocked(now)?;
            Some(blocked.next_probe.map_or(next_tick, Instant::from_std))
        };
        if let Some(until) = upstream.routes.iter().map(blocked_until).min().flatten() {
            self.due.clear();
            self.failures = 0;
            return Ok(Some(until.min(next_tick)));
        }
        if self.due.is_empty() {
            let soonest = self.read_what_is_due(now).await?;
            if self.due.is_empty() {
                let wait = soonest.map(|at| at.since(Stamp::now())).filter(|wait| !wait.is_zero());
                let has_work = soonest.is_some() || !self.in_flight.is_empty();
                return Ok(has_work.then(|| now + wait.unwrap_or(TICK).min(TICK)));
            }
        }
        while let Some(entry) = self.due.front() {
            let method = entry.method.parse().unwrap_or_default();
            let route = upstream.route(&method, split_target(&entry.target).0);
            if blocked_until(route).is_some() {
                self.detour = Some(Detour::past(entry, self.detour.take(), next_tick));
                self.due.pop_front();
                continue;
            }
            let window = match route.outage().is_some() || self.failures > 1 {
                true => 1,
                false => (self.rate / FIRST_RATE * 4.0) as usize,
            };
            if self.in_flight.len() >= window.min(MAX_IN_FLIGHT) {
                return Ok(Some(next_tick));
            } else if now < self.next_start {
                return Ok(Some(self.next_start.min(next_tick)));
            } else if let Some(entry) = self.due.pop_front() {
                self.start(entry, now);
            }
        }
        Ok(Some(if self.detour.is_some() { now } else { next_tick }))
    }

    /// Fills `due`, and returns the time of the upstream's soonest attempt, if it has any left.
    async fn read_what_is_due(&mut self, now: Instant) -> Result<Option<Stamp>> {
        self.detour.take_if(|detour| detour.ends <= now);
        let after = self.detour.as_ref().map(|detour| detour.after).unwrap_or_default();
        let name = self.name.clone();
        let reading = self.hub.ledger.store.read(move |db| {
            Ok((db.due(&name, after, Stamp::now(), BATCH)?, db.soonest_attempt(&name)?))
        });
        let (due, soonest) = reading.await?;
        self.due.extend(due.into_iter().filter(|entry| !self.sending.contains(&entry.id)));
        Ok(soonest)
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
            answers: Answers::Unwanted,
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
