//! `limit.rate` and `limit.concurrency`, which all credentials share.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Visitor;
use super::turnstile::{Standing, Step, Turnstile};
use crate::config::Limit;
use crate::policy::gate::Spacing;

#[derive(Default)]
pub struct Limits(Turnstile<Usage>);

#[derive(Default)]
struct Usage {
    spacing: Spacing,
    under_way: u32,
    passed: u64,
    /// In a fleet, the time between calls that this proxy's share allows.
    shared_interval: Option<Duration>,
}

/// A call's place under `limit.concurrency`.
pub struct Slot(Arc<Limits>);

impl Limits {
    /// The error is when the visitor's turn would come, if that is after its deadline.
    pub async fn pass(
        self: &Arc<Self>,
        limit: &Limit,
        visitor: &Visitor,
    ) -> Result<Option<Slot>, Instant> {
        let interval = limit.rate.map(|rate| rate.interval()).unwrap_or_default();
        let decide = |usage: &mut Usage, Standing { is_first, newly_behind, now }| {
            let next = limit.rate.and(usage.spacing.next(now.into_std())).map(Instant::from_std);
            // A share can grow at any moment, so only the whole rate shows a turn to be too late.
            let turn = next.filter(|_| usage.shared_interval.is_none()).unwrap_or(now)
                + interval * newly_behind as u32;
            if turn > now && turn > visitor.deadline {
                return Step::Done(Err(turn));
            }
            if !is_first || limit.concurrency.is_some_and(|most| usage.under_way >= most) {
                return Step::Wait(None);
            }
            if next.is_some() {
                return Step::Wait(next);
            }
            let gap = limit.rate.and(usage.shared_interval).unwrap_or(interval);
            usage.spacing.take(gap, now.into_std());
            usage.passed += 1;
            usage.under_way += u32::from(limit.concurrency.is_some());
            Step::Done(Ok(limit.concurrency.map(|_| Slot(self.clone()))))
        };
        self.0.pass(visitor.rank, decide).await
    }

    pub fn demand(&self) -> (u64, usize) {
        self.0.look(|usage, waiting| (usage.passed, waiting))
    }

    pub fn set_share(&self, per_second: f64) {
        let interval = Duration::from_secs_f64(1.0 / per_second.max(1e-8));
        self.0.update(|usage| {
            if let Some(before) = usage.shared_interval.replace(interval) {
                usage.spacing.stretch(interval.div_duration_f64(before), Instant::now().into_std());
            }
        });
    }

    pub fn waiting(&self) -> usize {
        self.0.look(|_, waiting| waiting)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.update(|usage| usage.under_way -= 1);
    }
}
