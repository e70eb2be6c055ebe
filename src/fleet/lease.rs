//! This proxy's share of one `limit.rate`, leased ahead so that no request waits on Redis.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Script};
use tokio::time::Instant;

use crate::upstream::Gate;

/// How often a lease is renewed.
const WHILE_BUSY: Duration = Duration::from_millis(500);
const WHILE_IDLE: Duration = Duration::from_secs(2);
/// What is asked for, as a multiple of what was used: with room to spare, and with none.
const HEADROOM: f64 = 1.05;
const HEADROOM_WHEN_SPENT: f64 = 1.5;
/// The part of the rate that a proxy uses until Redis has told it its share.
const BEFORE_FIRST_LEASE: f64 = 0.1;
/// A share of nothing would never let a waiting request be timed.
const LEAST: f64 = 1e-4;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lease.lua")));

pub struct Lease {
    gate: Gate,
    /// The whole fleet's, in calls a second.
    rate: f64,
    gauge: metrics::Gauge,
    /// None until Redis has granted one.
    share: Option<f64>,
    /// When that was last, and how many calls had passed the gate by then.
    renewed: Option<(Instant, u64)>,
    was_busy: bool,
}

impl Lease {
    pub fn new(gate: Gate, rate: f64, gauge: metrics::Gauge, previous: Option<Self>) -> Self {
        let share = previous.and_then(|previous| previous.share).map(|share| share.min(rate));
        let lease = Self { gate, rate, gauge, share, renewed: None, was_busy: false };
        lease.apply();
        lease
    }

    fn apply(&self) {
        let share = self.share.unwrap_or(self.rate * BEFORE_FIRST_LEASE);
        self.gate.set_share(share.max(self.rate * LEAST));
        self.gauge.set(share);
    }

    pub async fn renew_if_due(
        &mut self,
        redis: &mut MultiplexedConnection,
        key: &str,
        proxy: &str,
    ) -> RedisResult<()> {
        let ((passed, waiting), now) = (self.gate.demand(), Instant::now());
        let (elapsed, used) =
            self.renewed.map_or((WHILE_IDLE, 0), |(at, before)| (now - at, passed - before));
        let is_busy = used > 0 || waiting > 0;
        let due_after = match (is_busy, self.was_busy) {
            (true, false) if waiting > 0 => Duration::ZERO,
            (false, false) => WHILE_IDLE,
            _ => WHILE_BUSY,
        };
        if elapsed < due_after {
            return Ok(());
        }
        let used = used as f64 / elapsed.as_secs_f64();
        let is_spent = waiting > 0 && used >= 0.9 * self.share.unwrap_or(0.0);
        let headroom = if is_spent { HEADROOM_WHEN_SPENT } else { HEADROOM };
        let want = used * headroom + waiting as f64 / WHILE_BUSY.as_secs_f64();
        self.share = Some(self.ask(redis, key, proxy, want).await?);
        self.renewed = Some((now, passed));
        self.was_busy = is_busy;
        self.apply();
        Ok(())
    }

    pub async fn give_back(
        &self,
        redis: &mut MultiplexedConnection,
        key: &str,
        proxy: &str,
    ) -> RedisResult<()> {
        self.ask(redis, key, proxy, -1.0).await.map(drop)
    }

    /// Returns the share granted. A negative `want` ends the lease.
    async fn ask(
        &self,
        redis: &mut MultiplexedConnection,
        key: &str,
        proxy: &str,
        want: f64,
    ) -> RedisResult<f64> {
        let mut call = SCRIPT.key(format!("spillway:{{{key}}}:leases"));
        call.key(format!("spillway:{{{key}}}:expiries"))
            .arg(proxy)
            .arg(self.rate)
            .arg(want)
            .arg(self.share.unwrap_or(0.0));
        call.invoke_async(redis).await
    }
}
