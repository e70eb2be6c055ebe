//! The two retry budgets: tokens for all retries, and time in backoff for each run.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config;

/// Runs whose backoff is remembered. Past it, new runs share the allowance of those with no id.
const MAX_RUNS: usize = 10_000;
/// Waits that start within this part of a window are kept as one.
const SLICES: u32 = 100;

#[derive(Default)]
pub struct Budget {
    /// Whether tokens are missing. While none is, a success takes no lock.
    drawn: AtomicBool,
    bucket: Mutex<Bucket>,
    waits: Mutex<HashMap<String, VecDeque<(Instant, Duration)>>>,
}

/// Counts the tokens missing, so that it starts full whatever `burst` is.
#[derive(Default)]
struct Bucket {
    missing: f64,
    as_of: Option<Instant>,
}

impl Bucket {
    fn earn(&mut self, settings: &config::Budget, tokens: f64, now: Instant) {
        let elapsed = self.as_of.map_or(0.0, |then| now.duration_since(then).as_secs_f64());
        self.as_of = self.as_of.max(Some(now));
        self.missing = (self.missing - tokens - elapsed * settings.min_per_second).max(0.0);
    }
}

impl Budget {
    /// Takes a token for a retry, if there is one.
    pub fn take(&self, settings: &config::Budget, now: Instant) -> bool {
        let mut bucket = self.bucket.lock();
        bucket.earn(settings, 0.0, now);
        // The margin lets five successes at 0.2 make a whole token.
        let affordable = bucket.missing + 1.0 <= f64::from(settings.burst) + 1e-9;
        if affordable {
            bucket.missing += 1.0;
            self.drawn.store(true, Relaxed);
        }
        affordable
    }

    /// Earns for a success, and returns the token if the attempt took one.
    pub fn succeeded(&self, settings: &config::Budget, took_token: bool, now: Instant) {
        if self.drawn.load(Relaxed) {
            let mut bucket = self.bucket.lock();
            let returned = if took_token { 1.0 } else { 0.0 };
            bucket.earn(settings, settings.ratio + returned, now);
            self.drawn.store(bucket.missing > 0.0, Relaxed);
        }
    }

    pub fn tokens(&self, settings: &config::Budget, now: Instant) -> f64 {
        let mut bucket = self.bucket.lock();
        bucket.earn(settings, 0.0, now);
        (f64::from(settings.burst) - bucket.missing).max(0.0)
    }

    /// Charges a backoff to `run`, if it fits in what `max_wait` leaves of the window.
    pub fn charge_wait(
        &self,
        settings: &config::Budget,
        run: &str,
        wait: Duration,
        now: Instant,
    ) -> bool {
        let Some(max_wait) = settings.max_wait else { return true };
        let slice = settings.max_wait_window / SLICES;
        let counts = |(at, _): &(Instant, Duration)| now < *at + slice + settings.max_wait_window;
        let mut runs = self.waits.lock();
        if runs.len() >= MAX_RUNS && !runs.contains_key(run) {
            runs.retain(|_, waits| waits.back().is_some_and(counts));
        }
        let run = if runs.len() < MAX_RUNS || runs.contains_key(run) { run } else { "" };
        let waits = runs.entry(run.into()).or_default();
        waits.retain(counts);
        if waits.iter().map(|(_, spent)| *spent).sum::<Duration>() + wait > max_wait {
            return false;
        }
        match waits.back_mut() {
            Some((at, spent)) if now < *at + slice => *spent += wait,
            _ => waits.push_back((now, wait)),
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::config::Policy;

    #[test]
    fn failed_retries_stay_within_the_bound() {
        let settings = Policy::with("budget: {burst: 10}").budget;
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let (budget, start) = (Budget::default(), Instant::now());
            let (mut now, mut failed, mut successes) = (start, 0.0, 0.0);
            for _ in 0..1000 {
                now += Duration::from_millis(rng.random_range(0..20));
                let retried = rng.random_bool(0.8) && budget.take(&settings, now);
                if rng.random_bool(0.3) {
                    budget.succeeded(&settings, retried, now);
                    successes += 1.0;
                } else if retried {
                    failed += 1.0;
                }
                assert!(failed <= 10.0 + 0.2 * successes + (now - start).as_secs_f64() + 1e-6);
            }
            assert!(failed > 0.15 * successes, "earnings are there to be spent");
        }
    }

    #[test]
    fn retries_that_succeed_cost_nothing() {
        let settings = Policy::with("budget: {burst: 1, ratio: 0, min_per_second: 0}").budget;
        let (budget, now) = (Budget::default(), Instant::now());
        for _ in 0..100 {
            assert!(budget.take(&settings, now));
            assert!(!budget.take(&settings, now));
            budget.succeeded(&settings, true, now);
        }
    }

    #[test]
    fn backoff_is_capped_for_each_run_and_returns_with_time() {
        let settings = Policy::with("budget: {max_wait: 5m}").budget;
        let (budget, now) = (Budget::default(), Instant::now());
        let charge = |run, minutes, at| {
            let at = now + Duration::from_mins(at);
            budget.charge_wait(&settings, run, Duration::from_mins(minutes), at)
        };
        assert!(charge("a", 4, 0));
        assert!(!charge("a", 2, 59));
        assert!(charge("b", 5, 59));
        assert!(charge("a", 5, 61));
    }
}
