//! `/api/status`: the health of each upstream and of the store.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};

use super::error::Result;
use crate::alerts::{Alert, Firing};
use crate::hub::Hub;
use crate::stamp::Stamp;
use crate::store::UpstreamStats;
use crate::upstream::{BreakerState, Ending, GateStatus, LastFailure, Route, Upstream};

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub now: Stamp,
    pub started_at: Stamp,
    pub ready: bool,
    /// Why the file on disk is not in force, if it is not.
    pub reload_error: Option<String>,
    /// Those that are firing.
    pub alerts: Vec<Alert>,
    pub store: StoreStatus,
    pub upstreams: Vec<UpstreamStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct StoreStatus {
    pub open: u64,
    pub bytes: u64,
    pub max_bytes: u64,
    /// Whether the last request that should have been stored could not be.
    pub refusing: bool,
}

/// Counts are since the start. Where routes have their own protections, the worst is shown.
#[derive(Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    pub origin: String,
    pub breaker: BreakerState,
    pub gate: GateStatus,
    pub budget_tokens: f64,
    pub budget_burst: u32,
    pub requests: u64,
    pub successes: u64,
    pub retries: u64,
    pub give_ups: u64,
    /// The time that all those requests took.
    pub seconds: f64,
    pub last_failure: Option<LastFailure>,
    pub dead_letters: UpstreamStats,
}

pub async fn status(
    State(hub): State<Arc<Hub>>,
    Extension(firing): Extension<Firing>,
) -> Result<Json<Status>> {
    let (mut open, bytes) = hub.ledger.backlog().await?;
    let active = hub.active.load();
    let upstreams = active.upstreams.iter().map(|(name, upstream)| {
        describe(upstream, open.by_upstream.remove(name).unwrap_or_default())
    });
    Ok(Json(Status {
        version: env!("CARGO_PKG_VERSION").into(),
        now: Stamp::now(),
        started_at: hub.started_at,
        ready: !hub.shutdown.drain.is_cancelled(),
        reload_error: hub.reload_error.lock().clone(),
        alerts: firing.borrow().clone(),
        store: StoreStatus {
            open: open.count,
            bytes,
            max_bytes: active.config.store.max_size.0,
            refusing: hub.ledger.is_refusing(),
        },
        upstreams: upstreams.collect(),
    }))
}

fn describe(upstream: &Upstream, dead_letters: UpstreamStats) -> UpstreamStatus {
    let (counts, now) = (&upstream.counts, Instant::now());
    let budgets = upstream
        .routes
        .iter()
        .map(|route| (route.budget.tokens(&route.policy.budget, now), route.policy.budget.burst));
    let (budget_tokens, budget_burst) =
        budgets.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    let breaker = upstream.routes.iter().map(Route::breaker_state).max();
    UpstreamStatus {
        name: upstream.name().into(),
        origin: upstream.settings.url.origin(),
        breaker: breaker.unwrap_or(BreakerState::Closed),
        gate: upstream.gate_status(),
        budget_tokens,
        budget_burst,
        requests: counts.requests.total(),
        successes: counts.requests.get(Ending::Success),
        retries: counts.retries.total(),
        give_ups: counts.give_ups.total(),
        seconds: counts.micros.load(Relaxed) as f64 / 1e6,
        last_failure: counts.last_failure.lock().clone(),
        dead_letters,
    }
}
