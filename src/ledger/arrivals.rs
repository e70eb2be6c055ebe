//! The order of arrival.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::time::Instant;

use crate::stamp::Stamp;

/// Numbers that only ever rise, across restarts too, whatever the clock does. They stay close to
/// microseconds since the epoch, so that entries gathered from several proxies sort sensibly.
pub struct Arrivals {
    last: AtomicU64,
    started: (Instant, u64),
}

impl Arrivals {
    pub fn after(highest_stored: u64) -> Self {
        let clock = Stamp::now().since(Stamp(0)).as_micros() as u64;
        Self { last: AtomicU64::new(highest_stored), started: (Instant::now(), clock) }
    }

    pub fn next(&self, now: Instant) -> u64 {
        self.pass(self.started.1 + (now - self.started.0).as_micros() as u64);
        self.last.fetch_add(1, SeqCst) + 1
    }

    /// Makes all later numbers higher than `number`.
    pub fn pass(&self, number: u64) {
        self.last.fetch_max(number, SeqCst);
    }
}
