//! Health checks, metrics and the log.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn the_proxy_is_healthy_and_ready_whatever_its_upstreams_do() {
    let api = Upstream::stopped(ok());
    let settings = "breaker: {consecutive_failures: 1, cooldown: 1m, hold: 0s}";
    let proxy = Proxy::start(&api, settings).await;
    proxy.get("/api/orders").await;
    proxy.metric_reaches("spillway_breaker_state", 1).await;
    assert_eq!(proxy.admin("/healthz").await.status, 200);
    assert_eq!(proxy.admin("/readyz").await.status, 200);
}

#[tokio::test]
async fn requests_attempts_and_give_ups_are_counted() {
    let api = Upstream::start([503, 200, 200, 404, 500].map(status));
    let proxy = Proxy::start(&api, "").await;
    for target in ["/api/retried", "/api/good", "/api/missing", "/api/broken"] {
        proxy.get(target).await;
    }
    proxy.post("/api/write").await;
    for (selector, expected) in [
        ("spillway_requests_total result=success", 2),
        ("spillway_requests_total result=error", 1),
        ("spillway_requests_total result=failed", 2),
        ("spillway_attempts_total", 9),
        ("spillway_retries_total", 4),
        ("spillway_give_ups_total reason=retries-exhausted", 1),
        ("spillway_give_ups_total reason=not-idempotent", 1),
        ("spillway_request_duration_seconds_count", 5),
        ("spillway_request_duration_seconds_bucket le=+Inf", 5),
    ] {
        let selector = format!("{selector} upstream=api");
        proxy.metric_reaches(&selector, expected).await;
    }
}

#[tokio::test]
async fn retries_are_counted_by_cause() {
    let api = Upstream::start([hang_up(), never(), status(429), status(503), ok()]);
    let settings = "retry: {max_retries: 4}
                    timeouts: {response: 700ms}";
    let proxy = Proxy::start(&api, settings).await;
    assert_eq!(proxy.get("/api/orders").await.status, 200);
    for cause in ["network", "timeout", "rate-limit", "upstream"] {
        let selector = format!("spillway_retries_total upstream=api cause={cause}");
        proxy.metric_reaches(&selector, 1).await;
    }
}

#[tokio::test]
async fn the_budget_gauge_shows_the_tokens_left() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "budget: {burst: 10, min_per_second: 0}").await;
    let tokens = "spillway_retry_budget_tokens upstream=api";
    proxy.metric_reaches(tokens, 10).await;
    proxy.get("/api/orders").await;
    proxy.metric_reaches(tokens, 7).await;
}

#[tokio::test]
async fn dead_letter_gauges_follow_the_store_across_a_restart() {
    let pending = "spillway_dead_letters upstream=api state=pending";
    let review = "spillway_dead_letters upstream=api state=review";
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "").await;
    proxy.put("/api/doc").body(noise(10_000)).await;
    proxy.post("/api/charges").await;
    proxy.metric_reaches(pending, 1).await;

    let proxy = proxy.kill().await.start().await;
    proxy.metric_reaches(pending, 1).await;
    proxy.metric_reaches(review, 1).await;
    eventually("a size and an age", async || {
        let bytes = proxy.metric("spillway_dead_letter_bytes").await;
        let age = proxy.metric("spillway_dead_letter_oldest_age_seconds");
        bytes >= Some(10_000.0) && age.await > Some(0.0)
    })
    .await;

    api.reset(ok());
    proxy.cli("dlq replay").await.exits(0);
    proxy.metric_reaches(pending, 0).await;
}

#[tokio::test]
async fn nothing_that_a_client_chooses_becomes_a_label() {
    let api = Upstream::start(status(500));
    let proxy = Proxy::start(&api, "").await;
    proxy.get("/chosen/x").await;
    (proxy.request("CHOSEN", "/api/chosen")).header("spillway-run-id", "chosen").await;
    let page = proxy.admin("/metrics").await.text().to_lowercase();
    assert!(page.contains("spillway_requests_total"), "{page}");
    assert!(!page.contains("chosen"), "{page}");
}

#[tokio::test]
async fn healthy_traffic_is_not_logged() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let at_start = proxy.log();
    for _ in 0..20 {
        proxy.get("/api/orders").await;
    }
    assert_eq!(proxy.log(), at_start);
}

#[tokio::test]
async fn an_outage_is_logged_without_flooding_the_log() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "breaker: {hold: 0s}").await;
    let at_start = proxy.log().len();
    let worker = async |worker| {
        for n in 0..25 {
            proxy.get(&format!("/api/{worker}/{n}")).await;
        }
    };
    join_all((0..20).map(worker)).await;
    let lines = proxy.log().len() - at_start;
    assert!((1..=50).contains(&lines), "{lines} lines for 500 failures");
}
