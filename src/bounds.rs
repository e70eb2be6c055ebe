//! Caps on what the whole process holds at once, set well above real use.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::memory;

/// Client connections, and the HTTP/2 streams on them.
pub static CONNECTIONS: Bound = Bound::new(30_000);
/// Requests in backoff, or held at a gate or breaker.
pub static WAITING: Bound = Bound::new(20_000);
/// Bodies in memory. Past it, request bodies go to disk and responses stream.
pub static BUFFERED_BYTES: LazyLock<Bound> =
    LazyLock::new(|| Bound::new((memory::LIMIT.unwrap_or(usize::MAX) / 2).min(256 << 20)));
pub static SPOOL_FILES: Bound = Bound::new(1024);

pub struct Bound {
    max: usize,
    used: AtomicUsize,
}

impl Bound {
    const fn new(max: usize) -> Self {
        Self { max, used: AtomicUsize::new(0) }
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn is_under_pressure(&self) -> bool {
        self.used() > self.max / 16
    }

    /// A lease on nothing yet.
    pub fn lease(&'static self) -> Lease {
        Lease { bound: self, amount: 0 }
    }

    pub fn take_one(&'static self) -> Option<Lease> {
        let mut lease = self.lease();
        lease.grow_to(1).then_some(lease)
    }
}

/// A share of a bound, given back when dropped.
pub struct Lease {
    bound: &'static Bound,
    amount: usize,
}

impl Lease {
    /// Says whether the total is still within the bound. The amount is taken either way.
    pub fn grow_to(&mut self, amount: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        self.amount += more;
        self.bound.used.fetch_add(more, Relaxed) + more <= self.bound.max
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.bound.used.fetch_sub(self.amount, Relaxed);
        }
    }
}
