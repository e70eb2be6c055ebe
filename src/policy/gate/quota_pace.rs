//! Pacing by quota headers: spend what remains, less the calls in flight, then wait for the reset.

use std::time::{Duration, Instant};

use super::hold::ASK_AGAIN;
use crate::policy::quota::Quota;

/// After a reset one call goes ahead, in case the reset was rounded down. The others give it two
/// round trips, within these bounds.
const LEAST_SCOUTING: Duration = Duration::from_millis(100);
const MOST_SCOUTING: Duration = Duration::from_secs(1);
/// A quota that no answer confirms is forgotten after this.
const ASSUMED_FOR: Duration = Duration::from_secs(10);
/// Resets are often given in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

/// What the figures rest on.
enum Basis {
    /// An answer, which came at this time.
    Told(Instant),
    Scouting,
    Assumed,
}

pub struct QuotaPace {
    remaining: u32,
    /// What a reset brings.
    full: u32,
    reset: Instant,
    basis: Basis,
    round_trip: Duration,
    /// Answers to calls sent before this speak of an earlier window.
    window_opened: Option<Instant>,
}

impl QuotaPace {
    pub fn new(quota: Quota, now: Instant) -> Self {
        Self {
            remaining: quota.remaining,
            full: 1,
            reset: now,
            basis: Basis::Assumed,
            round_trip: Duration::ZERO,
            window_opened: None,
        }
    }

    pub fn learn(&mut self, quota: Quota, sent: Instant, now: Instant) {
        self.full = quota.limit.unwrap_or(self.full).max(quota.remaining.saturating_add(1));
        self.round_trip = now - sent;
        if self.window_opened.is_some_and(|opened| sent < opened) {
            return;
        }
        let reset = now + quota.reset_in.min(ASK_AGAIN);
        let told = if let Basis::Told(at) = self.basis { Some(at) } else { None };
        let is_same_window =
            told.is_some() && reset < self.reset + ROUNDING && self.reset < reset + ROUNDING;
        if told.is_none_or(|at| sent >= at) {
            // Sent after the last word came, so it is newer. Each reset is an upper bound.
            let is_counting_down =
                is_same_window && now < self.reset && quota.remaining < self.remaining;
            self.reset = if is_counting_down { self.reset.min(reset) } else { reset };
            self.remaining = quota.remaining;
            self.basis = Basis::Told(now);
        } else if is_same_window || (reset > self.reset && quota.remaining < self.remaining) {
            self.remaining = self.remaining.min(quota.remaining);
            self.reset = if is_same_window { self.reset.min(reset) } else { reset };
        }
    }

    /// Passes a reset that is due. False once nothing is known any more.
    pub fn advance(&mut self, now: Instant) -> bool {
        if now < self.reset {
            return true;
        }
        if let Basis::Told(_) = self.basis {
            self.window_opened = Some(self.reset);
        }
        (self.basis, self.remaining, self.reset) = match self.basis {
            Basis::Told(_) if self.remaining == 0 => {
                let head_start = (self.round_trip * 2).clamp(LEAST_SCOUTING, MOST_SCOUTING);
                (Basis::Scouting, 1, now + head_start)
            }
            Basis::Told(_) | Basis::Scouting => (Basis::Assumed, self.full, now + ASSUMED_FOR),
            Basis::Assumed => return false,
        };
        true
    }

    pub fn spent_until(&self, now: Instant) -> Option<Instant> {
        (self.remaining == 0 && now < self.reset).then_some(self.reset)
    }

    /// Calls in flight may not have been counted yet, so each is taken off what remains.
    pub fn wait(&self, in_flight: u32, now: Instant) -> Option<Instant> {
        (in_flight >= self.remaining).then(|| self.reset.min(now + ROUNDING))
    }
}
