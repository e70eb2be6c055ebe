//! Metrics that are read when they are scraped.

use std::time::Instant;

use metrics::gauge;

use crate::hub::Hub;
use crate::stamp::Stamp;
use crate::store::UpstreamStats;
use crate::telemetry::rarely;
use crate::terms::State;
use crate::upstream::Upstream;

/// Brings the recorder up to date, for one scrape.
pub async fn publish(hub: &Hub) {
    let active = hub.active.load_full();
    active.upstreams.values().for_each(publish_traffic);
    let (mut open, used) = match hub.ledger.backlog().await {
        Ok(read) => read,
        Err(error) => return rarely!(error, %error, "cannot count dead letters"),
    };
    gauge!("spillway_store_bytes").set(used as f64);
    gauge!("spillway_store_max_bytes").set(active.config.store.max_size.0 as f64);
    for name in active.upstreams.keys() {
        publish_backlog(name, open.by_upstream.remove(name).unwrap_or_default());
    }
}

fn publish_traffic(upstream: &Upstream) {
    let label = ("upstream", upstream.name().to_owned());
    upstream.counts.publish(upstream.name());
    for (route, own) in upstream.routes_with_what_they_own() {
        let labels = [label.clone(), ("route", route.name.clone())];
        if own.budget {
            let tokens = route.budget.tokens(&route.policy.budget, Instant::now());
            gauge!("spillway_retry_budget_tokens", &labels).set(tokens);
        }
        if own.breaker {
            gauge!("spillway_breaker_state", &labels).set(route.breaker_state() as u8);
        }
    }
    gauge!("spillway_gate_waiting", &[label]).set(upstream.gate_status().waiting as f64);
}

fn publish_backlog(upstream: &str, open: UpstreamStats) {
    let label = ("upstream", upstream.to_owned());
    for state in State::OPEN {
        let count = open.by_state.get(&state).copied().unwrap_or(0);
        let labels = [label.clone(), ("state", state.to_string())];
        gauge!("spillway_dead_letters", &labels).set(count as f64);
    }
    let oldest = open.oldest.map(|at| Stamp::now().since(at)).unwrap_or_default();
    let labels = [label];
    gauge!("spillway_dead_letter_bytes", &labels).set(open.bytes as f64);
    gauge!("spillway_dead_letter_oldest_age_seconds", &labels).set(oldest);
}
