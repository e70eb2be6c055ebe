//! One credential's lane through the gate: holds from hints, and pacing from whatever sign the API
//! gives. It does nothing until there is such a sign, and lets go when they stop.

mod hold;
mod quota_pace;
mod rate_pace;
mod release;
#[cfg(test)]
mod simulation;

use std::time::{Duration, Instant};

use super::quota::Quota;
use hold::Holds;
use quota_pace::QuotaPace;
use rate_pace::RatePace;
use release::Release;

/// How long the calls that were under way when a lane was made are taken to be its own.
const INHERITED_FOR: Duration = Duration::from_secs(2);
/// Timers are late by up to this much, which evenly spaced calls may make up.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// What one attempt showed.
#[derive(Debug, Clone, Copy)]
pub struct Sign {
    pub sent: Instant,
    pub path: u64,
    pub target: u64,
    pub throttled: bool,
    /// The API took the call.
    pub served: bool,
    /// With its jitter.
    pub hint: Option<Duration>,
    pub quota: Option<Quota>,
}

/// Spreads calls evenly.
#[derive(Default)]
pub struct Spacing(Option<Instant>);

impl Spacing {
    /// When the next call may go, unless that is now.
    pub fn next(&self, now: Instant) -> Option<Instant> {
        self.0.filter(|next| now < *next)
    }

    /// Notes a call, after which the next must wait for `interval`.
    pub fn take(&mut self, interval: Duration, now: Instant) {
        let on_time = self.0.filter(|next| now < *next + TIMER_SLACK);
        self.0 = Some(on_time.unwrap_or(now) + interval);
    }

    /// Scales what is left of the present gap, as when the rate has changed.
    pub fn stretch(&mut self, factor: f64, now: Instant) {
        if let Some(left) = self.next(now).map(|next| (next - now).as_secs_f64() * factor) {
            self.0 = Some(now + Duration::from_secs_f64(left.min(1e8)));
        }
    }

    fn delay_until(&mut self, at: Instant) {
        self.0 = self.0.max(Some(at));
    }
}

pub struct Lane {
    in_flight: u32,
    /// Calls that were under way when it was made, and until when they count.
    inherited: u32,
    inherited_until: Instant,
    holds: Holds,
    quota: Option<QuotaPace>,
    release: Option<Release>,
    rate: RatePace,
}

impl Lane {
    /// `under_way` calls were sent before there was a lane to count them.
    pub fn new(under_way: u32, now: Instant) -> Self {
        Self {
            in_flight: 0,
            inherited: under_way,
            inherited_until: now + INHERITED_FOR,
            holds: Holds::default(),
            quota: None,
            release: None,
            rate: RatePace::default(),
        }
    }

    /// When a hold on this path alone ends. It does not stand in other paths' way.
    pub fn path_hold(&self, path: u64, now: Instant) -> Option<Instant> {
        self.holds.on_path(path, now)
    }

    /// When the hold on the whole lane ends.
    pub fn held_until(&self, now: Instant) -> Option<Instant> {
        self.holds.on_all(now).max(self.quota.as_ref().and_then(|quota| quota.spent_until(now)))
    }

    /// The rate that bare throttles have brought it to.
    pub fn paced_rate(&self) -> Option<f64> {
        self.rate.per_second()
    }

    /// Whether a call that `take` let go must now wait after all.
    pub fn is_newly_held(&self, path: u64, now: Instant) -> bool {
        self.holds.is_firm(path, now)
            || self.quota.as_ref().is_some_and(|quota| quota.spent_until(now).is_some())
    }

    /// Lets one call go, which must then be given to `landed`. Otherwise says when to ask again,
    /// if no answer comes sooner.
    pub fn take(&mut self, path: u64, now: Instant) -> Result<(), Instant> {
        self.quota.take_if(|quota| !quota.advance(now));
        if let Some(until) = self.held_until(now) {
            return Err(until);
        }
        let inherited = if now < self.inherited_until { self.inherited } else { 0 };
        let paced = [
            self.holds.spacing(now),
            self.quota.as_ref().and_then(|quota| quota.wait(self.in_flight + inherited, now)),
            self.release.as_mut().and_then(|release| release.wait(self.in_flight, now)),
            self.rate.wait(now),
        ];
        if let Some(until) = paced.into_iter().flatten().max() {
            return Err(until);
        }
        self.in_flight += 1;
        self.holds.sent(path, now);
        if let Some(release) = &mut self.release {
            release.sent();
        }
        self.rate.sent(now);
        Ok(())
    }

    /// A call has ended, or was never sent. `counted` says whether `take` let it go.
    pub fn landed(&mut self, counted: bool) {
        let count = if counted { &mut self.in_flight } else { &mut self.inherited };
        *count = count.saturating_sub(1);
    }

    /// Takes in what an attempt showed. Without `adaptive`, only its hint counts.
    pub fn learn(&mut self, sign: &Sign, adaptive: bool, now: Instant) {
        let is_spent = sign.quota.is_some_and(|quota| quota.remaining == 0);
        let holds_all =
            sign.hint.is_some_and(|hint| self.holds.add(hint, sign.path, is_spent, now));
        if sign.served {
            self.holds.served(sign.path, sign.sent);
        }
        if !adaptive {
            self.quota = None;
            self.release = None;
            self.rate = RatePace::default();
            return;
        }
        if let Some(mut quota) = sign.quota {
            // Retry-After wins over a reset.
            quota.reset_in = sign.hint.filter(|_| is_spent).unwrap_or(quota.reset_in);
            self.quota
                .get_or_insert_with(|| QuotaPace::new(quota, now))
                .learn(quota, sign.sent, now);
        }
        if holds_all
            && !is_spent
            && let Some(ends) = self.holds.on_all(now)
        {
            self.release = Some(Release::after(self.release.take(), sign.sent, ends));
        } else if sign.served
            && let Some(release) = &mut self.release
        {
            release.served(sign.sent);
        }
        if sign.hint.is_none() && (sign.throttled || sign.served) {
            self.rate.learn(sign, now);
        }
    }

    /// Takes on a hold that was given elsewhere, on one path or on all.
    pub fn told(&mut self, wait: Duration, path: Option<u64>, now: Instant) {
        self.holds.add(wait, path.unwrap_or(0), path.is_none(), now);
    }

    /// Forgets what has expired, and says whether nothing is left.
    pub fn is_idle(&mut self, now: Instant) -> bool {
        self.quota.take_if(|quota| !quota.advance(now));
        self.release.take_if(|release| release.is_over(now));
        let no_holds = self.holds.is_idle(now);
        let no_pace = self.rate.is_idle(now);
        no_holds && no_pace && self.quota.is_none() && self.release.is_none()
    }
}
