//! Metrics that are read when they are scraped.

use std::time::Instant;

use metrics::gauge;

use crate::hub::Hub;
use crate::stamp::Stamp;
use crate::telemetry::rarely;
use crate::terms::State;

pub async fn publish(hub: &Hub) {
    let (active, now) = (hub.active.load_full(), Instant::now());
    for (name, upstream) in &active.upstreams {
        upstream.counts.publish(name);
        for (route, own) in upstream.routes_with_what_they_own() {
            let labels = [("upstream", name.clone()), ("route", route.name.clone())];
            if own.budget {
                gauge!("spillway_retry_budget_tokens", &labels)
                    .set(route.budget.tokens(&route.policy.budget, now));
            }
            if own.breaker {
                gauge!("spillway_breaker_state", &labels).set(route.breaker_state() as u8);
            }
        }
        gauge!("spillway_gate_waiting", "upstream" => name.clone())
            .set(upstream.gate_status().waiting as f64);
    }

    let (mut stats, used) = match hub.ledger.backlog().await {
        Ok(read) => read,
        Err(error) => return rarely!(error, %error, "cannot count dead letters"),
    };
    gauge!("spillway_store_bytes").set(used as f64);
    gauge!("spillway_store_max_bytes").set(active.config.store.max_size.0 as f64);
    for name in active.upstreams.keys() {
        let open = stats.by_upstream.remove(name).unwrap_or_default();
        for state in State::OPEN {
            let count = open.by_state.get(&state).copied().unwrap_or(0);
            gauge!("spillway_dead_letters", "upstream" => name.clone(), "state" => <&str>::from(state)).set(count as f64);
        }
        let oldest = open.oldest.map(|at| Stamp::now().since(at)).unwrap_or_default();
        gauge!("spillway_dead_letter_bytes", "upstream" => name.clone()).set(open.bytes as f64);
        gauge!("spillway_dead_letter_oldest_age_seconds", "upstream" => name.clone()).set(oldest);
    }
}
