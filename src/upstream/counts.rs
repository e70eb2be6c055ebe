//! What has happened at one upstream, for metrics and status.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Histogram, counter, histogram};
use parking_lot::Mutex;
use strum::VariantArray;

use crate::ledger::Context;
use crate::stamp::Stamp;
use crate::terms::{Category, Reason, term};

term! {
    /// How a client's request ended.
    Ending {
        Success,
        /// The API's own error, passed on.
        Error,
        /// Stored, and answered 202.
        Accepted,
        /// Spillway gave up.
        Failed,
        /// The client left.
        Abandoned,
    }
}

term! {
    /// What a data check did.
    Check { Fixed, Warned, Quarantined }
}

term! {
    Resend { Resolved, Failed }
}

/// A count for each variant of `T`.
pub struct By<T>(Box<[AtomicU64]>, PhantomData<T>);

impl<T: VariantArray + Copy + PartialEq + Into<&'static str>> By<T> {
    fn new() -> Self {
        Self(T::VARIANTS.iter().map(|_| AtomicU64::new(0)).collect(), PhantomData)
    }

    fn slots(&self) -> impl Iterator<Item = (T, &AtomicU64)> {
        T::VARIANTS.iter().copied().zip(&self.0)
    }

    pub fn add(&self, which: T) {
        self.slots()
            .filter(|(variant, _)| *variant == which)
            .for_each(|(_, count)| _ = count.fetch_add(1, Relaxed));
    }

    pub fn get(&self, which: T) -> u64 {
        self.slots()
            .find(|(variant, _)| *variant == which)
            .map_or(0, |(_, count)| count.load(Relaxed))
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|count| count.load(Relaxed)).sum()
    }

    fn publish(&self, name: &'static str, label: &'static str, upstream: &str) {
        for (variant, count) in self.slots() {
            counter!(name, "upstream" => upstream.to_owned(), label => variant.into())
                .absolute(count.load(Relaxed));
        }
    }
}

/// Plain counters, which can be read back. They are copied to the recorder at each scrape.
pub struct Counts {
    pub requests: By<Ending>,
    pub attempts: AtomicU64,
    pub retries: By<Category>,
    pub give_ups: By<Reason>,
    pub stored: AtomicU64,
    pub resends: By<Resend>,
    /// The time that all requests took.
    pub micros: AtomicU64,
    latency: Histogram,
    pub checks: By<Check>,
    pub last_warning: Mutex<Option<String>>,
    /// Fields that the schema does not name, seen since alerts last took them.
    pub unnamed_fields: Mutex<BTreeSet<String>>,
    pub last_failure: Mutex<Option<LastFailure>>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct LastFailure {
    pub at: Stamp,
    /// Holds nothing of the request or of the answer's body.
    pub error: String,
    #[serde(flatten)]
    pub context: Context,
}

impl Counts {
    pub fn new(upstream: &str) -> Self {
        let labels = [("upstream", upstream.to_owned())];
        Self {
            requests: By::new(),
            attempts: AtomicU64::new(0),
            retries: By::new(),
            give_ups: By::new(),
            stored: AtomicU64::new(0),
            resends: By::new(),
            micros: AtomicU64::new(0),
            latency: histogram!("spillway_request_duration_seconds", &labels),
            checks: By::new(),
            last_warning: Mutex::default(),
            unnamed_fields: Mutex::default(),
            last_failure: Mutex::default(),
        }
    }

    pub fn ended(&self, ending: Ending, took: Duration) {
        self.requests.add(ending);
        self.micros.fetch_add(took.as_micros() as u64, Relaxed);
        self.latency.record(took);
    }

    pub fn publish(&self, upstream: &str) {
        self.requests.publish("spillway_requests_total", "result", upstream);
        self.checks.publish("spillway_validation_total", "result", upstream);
        self.retries.publish("spillway_retries_total", "cause", upstream);
        self.give_ups.publish("spillway_give_ups_total", "reason", upstream);
        self.resends.publish("spillway_dead_letters_resent_total", "result", upstream);
        for (name, count) in [
            ("spillway_attempts_total", &self.attempts),
            ("spillway_dead_letters_stored_total", &self.stored),
        ] {
            counter!(name, "upstream" => upstream.to_owned()).absolute(count.load(Relaxed));
        }
    }
}
