//! The gate in use: a request passes its credential's lane, then the limits that all share.

mod lanes;
mod limits;
mod sharing;
mod turnstile;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

pub use lanes::Keys;
use lanes::{LaneQueue, Lanes};
use limits::Limits;
pub use limits::Slot;
pub use sharing::SharedHold;
use turnstile::{Rank, Standing, Step};

use super::Delivery;
use crate::config::Limit;
use crate::policy::backoff::after_hint;
use crate::policy::classify::{Class, Judgement};
use crate::policy::gate::{Lane, Sign};
use crate::terms::Category;

/// A hold that grows by no more than this is the same hint again, with other jitter.
const SAME_HOLD: Duration = Duration::from_millis(250);

/// Clones are the same gate.
#[derive(Clone, Default)]
pub struct Gate {
    pub(super) lanes: Arc<Lanes>,
    pub(super) limits: Arc<Limits>,
}

/// A request that asks to pass.
pub struct Visitor {
    pub keys: Keys,
    pub rank: Rank,
    pub deadline: Instant,
    /// It leaves at once if the API has asked for a wait beyond this.
    pub longest_hold: Instant,
}

/// Leave to make one call, which is counted as under way until this is reported or dropped.
pub struct Permit<'a> {
    lanes: &'a Lanes,
    /// The lane that counts it, if one does.
    lane: Option<(LaneQueue, Keys)>,
    /// Whether it is among the calls that `lanes` counts as having no lane.
    is_uncounted: bool,
    pub slot: Option<Slot>,
}

impl Gate {
    /// The healthy path: no limit is set, and the API has given no sign.
    pub fn pass_freely(&self, limit: &Limit) -> Option<Permit<'_>> {
        (!limit.is_set() && !self.lanes.any()).then(|| self.permit(None))
    }

    /// The error is when the visitor could go, if that is too late for it.
    pub async fn pass(&self, limit: &Limit, visitor: Visitor) -> Result<Permit<'_>, Instant> {
        loop {
            let lane = self.lanes.get(visitor.keys.credential);
            if let Some(lane) = &lane {
                pass_lane(lane, &visitor).await?;
            }
            let mut permit = self.permit(lane.map(|lane| (lane, visitor.keys)));
            if !limit.is_set() {
                return Ok(permit);
            }
            permit.slot = self.limits.pass(limit, &visitor).await?;
            // A hint may have come while it queued for the limits.
            let is_held = |lane: &mut Lane, _| {
                lane.is_newly_held(visitor.keys.path, Instant::now().into_std())
            };
            if !self.lanes.get(visitor.keys.credential).is_some_and(|lane| lane.look(is_held)) {
                return Ok(permit);
            }
        }
    }

    fn permit(&self, lane: Option<(LaneQueue, Keys)>) -> Permit<'_> {
        let is_uncounted = lane.is_none();
        if is_uncounted {
            self.lanes.uncounted.fetch_add(1, SeqCst);
        }
        Permit { lanes: &self.lanes, lane, is_uncounted, slot: None }
    }
}

async fn pass_lane(queue: &LaneQueue, visitor: &Visitor) -> Result<(), Instant> {
    let too_long =
        |until| Some(Instant::from_std(until)).filter(|until| *until > visitor.longest_hold);
    loop {
        let decide = |lane: &mut Lane, Standing { is_first, now, .. }| {
            let now = now.into_std();
            if let Some(until) = lane.path_hold(visitor.keys.path, now) {
                return Step::Done(too_long(until).map_or(Ok(Some(until)), Err));
            }
            if let Some(until) = lane.held_until(now).and_then(too_long) {
                return Step::Done(Err(until));
            }
            if !is_first {
                return Step::Wait(None);
            }
            match lane.take(visitor.keys.path, now) {
                Ok(()) => Step::Done(Ok(None)),
                Err(until) => Step::Wait(Some(until.into())),
            }
        };
        // A hold on its own path is waited out beside the queue, where it blocks nobody.
        let Some(until) = queue.pass(visitor.rank, decide).await? else { return Ok(()) };
        sleep_until(until.into()).await;
    }
}

impl Permit<'_> {
    /// Tells the lane how the call ended, and makes the lane if this is the API's first sign.
    pub fn report(
        &mut self,
        delivery: &Delivery,
        judgement: &Judgement,
        sent: Instant,
        now: Instant,
    ) {
        let adaptive = delivery.route.policy.limit.adaptive;
        let throttled = judgement.category == Category::RateLimit;
        let hint = judgement.hint.filter(|_| judgement.class != Class::Later);
        let is_sign = hint.is_some() || (adaptive && (throttled || judgement.quota.is_some()));
        if !is_sign && !self.lanes.any() {
            return;
        }
        let counted = self.lane.is_some();
        let lane = self.lane.take().or_else(|| {
            let keys = Keys::of(delivery);
            let lane = if is_sign {
                self.lanes.get_or_make(keys.credential, now)
            } else {
                self.lanes.get(keys.credential)
            };
            Some((lane?, keys))
        });
        let Some((queue, Keys { path, target, credential })) = lane else { return };
        let sign = Sign {
            sent: sent.into_std(),
            path,
            target,
            throttled,
            served: !throttled && judgement.class != Class::Retry,
            hint: hint.map(|hint| after_hint(hint, &mut rand::rng())),
            quota: judgement.quota,
        };
        let now = now.into_std();
        let (grown, on_path) = queue.update(|lane| {
            let before = lane.held_until(now).map_or(now, |until| until + SAME_HOLD);
            lane.landed(counted);
            lane.learn(&sign, adaptive, now);
            let grown = lane.held_until(now).filter(|until| *until > before);
            (grown, hint.and(lane.path_hold(path, now)))
        });
        // Those for whom the hold is now too long must hear at once.
        if grown.is_some() {
            queue.wake_everyone();
        }
        if let (Some(announce), Some(ends)) = (self.lanes.announce.get(), grown.or(on_path)) {
            announce(SharedHold { credential, path: grown.is_none().then_some(path) }, ends.into());
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if let Some((queue, _)) = &self.lane {
            queue.update(|lane| lane.landed(true));
        }
        if self.is_uncounted {
            self.lanes.uncounted.fetch_sub(1, SeqCst);
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct GateStatus {
    pub waiting: usize,
    /// The longest hold that is left, on any credential.
    pub held_seconds: Option<f64>,
    /// The lowest rate that bare throttles have brought any credential to.
    pub paced_per_second: Option<f64>,
}

impl GateStatus {
    /// Counts once what several routes share.
    pub fn of<'a>(gates: impl Iterator<Item = &'a Gate>) -> Self {
        let (mut status, now) = (Self::default(), Instant::now().into_std());
        let (mut seen_lanes, mut seen_limits) = (HashSet::new(), HashSet::new());
        for Gate { lanes, limits } in gates {
            if seen_limits.insert(Arc::as_ptr(limits)) {
                status.waiting += limits.waiting();
            }
            if seen_lanes.insert(Arc::as_ptr(lanes)) {
                for queue in lanes.all() {
                    queue.look(|lane, waiting| status.add(lane, waiting, now));
                }
            }
        }
        status
    }

    fn add(&mut self, lane: &Lane, waiting: usize, now: std::time::Instant) {
        self.waiting += waiting;
        if let Some(until) = lane.held_until(now) {
            let left = (until - now).as_secs_f64();
            self.held_seconds = Some(self.held_seconds.map_or(left, |longest| longest.max(left)));
        }
        if let Some(rate) = lane.paced_rate() {
            self.paced_per_second = Some(self.paced_per_second.map_or(rate, |low| low.min(rate)));
        }
    }
}
