//! What a fleet gives a gate, and learns from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Gate;

/// Whom a hold is on, by digests alone.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SharedHold {
    pub(super) credential: u64,
    /// None if it is on all paths.
    pub(super) path: Option<u64>,
}

pub type Announce = Box<dyn Fn(SharedHold, Instant) + Send + Sync>;

impl Gate {
    /// Has `announce` called with each new hold and its end. It must not block.
    pub fn on_hold(&self, announce: impl Fn(SharedHold, Instant) + Send + Sync + 'static) {
        self.lanes.announce.get_or_init(|| Box::new(announce));
    }

    /// Takes on a hold that another proxy was given.
    pub fn hold(&self, SharedHold { credential, path }: SharedHold, wait: Duration) {
        let now = Instant::now();
        if let Some(queue) = self.lanes.get_or_make(credential, now) {
            queue.update(|lane| lane.told(wait, path, now.into_std()));
            queue.wake_everyone();
        }
    }

    /// The calls that have ever passed `limit.rate`, and those that are waiting for it.
    pub fn demand(&self) -> (u64, usize) {
        self.limits.demand()
    }

    /// Keeps to this many calls a second, in place of all of `limit.rate`.
    pub fn set_share(&self, per_second: f64) {
        self.limits.set_share(per_second);
    }
}
