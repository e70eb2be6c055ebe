//! 202 receipts: when Spillway takes a failed write over, and when it must not.

use serde_json::json;

use crate::support::*;

const ACCEPTED: &str = "dead_letter: {respond: accepted}";

#[tokio::test]
async fn a_stored_write_gets_a_receipt_and_a_delivered_one_the_apis_answer() {
    let api = Upstream::start([status(201).body("made"), status(521)]);
    let proxy = Proxy::start(&api, ACCEPTED).await;
    let delivered = proxy.post("/api/a").await;
    assert_eq!((delivered.status, delivered.text()), (201, "made"));

    let stored = proxy.post("/api/b").await;
    assert_has(&stored.json(), json!({"state": "scheduled", "reason": stored.reason().unwrap()}));
    assert_eq!(proxy.ids("--state scheduled").await, [stored.receipt()]);
}

#[tokio::test]
async fn one_request_can_ask_for_a_receipt() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, "").await;
    let asked = proxy.post("/api/a").header("prefer", "wait=5, respond-async").await.receipt();
    let plain = proxy.post("/api/b").await;
    assert_eq!(plain.status, 502);
    api.listen();
    proxy.reaches(&asked, "resolved").await;
    assert_eq!(proxy.state(&plain.dead_letter()).await, "pending");
    assert_eq!(api.targets(), ["/a"]);
}

#[tokio::test]
async fn a_read_never_gets_a_receipt() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, ACCEPTED).await;
    for method in ["GET", "HEAD", "OPTIONS"] {
        let answer = proxy.request(method, "/api/a").header("prefer", "respond-async").await;
        assert_eq!(answer.status, 503, "{method}");
        assert_eq!(proxy.state(&answer.dead_letter()).await, "pending");
    }
}

#[tokio::test]
async fn a_write_that_was_not_stored_never_gets_a_receipt() {
    let api = Upstream::start(status(521));
    let home = Home::with_api(&api, ACCEPTED).setting("store: {max_size: 4MiB}");
    let proxy = home.upstream("off", &api.url(), "dead_letter: {enabled: false}").start().await;

    let too_big = proxy.post("/api/a").body(noise(5 << 20)).await;
    assert_eq!((too_big.status, too_big.header("spillway-store-error")), (521, Some("full")));
    assert_eq!(proxy.post("/off/a").header("prefer", "respond-async").await.status, 521);
    assert!(proxy.ids("--state all").await.is_empty());
}

#[tokio::test]
async fn the_receipt_for_a_write_that_may_have_been_applied_says_review() {
    let api = Upstream::start([hang_up(), status(521), ok()]);
    let proxy = Proxy::start(&api, &format!("{ACCEPTED}\nretry: {{max_retries: 0}}")).await;
    let doubtful = proxy.post("/api/doubtful").await;
    assert_eq!(doubtful.json()["state"], "review");

    proxy.reaches(&proxy.post("/api/safe").await.receipt(), "resolved").await;
    assert_eq!(proxy.ids("").await, [doubtful.receipt()]);
    assert_eq!(api.targets(), ["/doubtful", "/safe", "/safe"]);
}

#[tokio::test]
async fn identical_accepted_writes_are_one_entry_only_with_an_idempotency_key() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, ACCEPTED).await;
    let plain = || proxy.post("/api/events").body("tick");
    assert_ne!(plain().await.receipt(), plain().await.receipt());
    let keyed = || plain().header("idempotency-key", "k-1");
    assert_eq!(keyed().await.receipt(), keyed().await.receipt());

    api.listen();
    eventually("delivery", async || proxy.ids("").await.is_empty()).await;
    assert_eq!(api.count(), 3);
}

#[tokio::test]
async fn an_added_idempotency_key_lasts_over_attempts_restarts_and_replays() {
    let api = Upstream::start([status(500), status(500), ok()]);
    let proxy = Proxy::start(&api, "retry: {add_idempotency_key: true, max_retries: 1}").await;
    let id = proxy.post("/api/orders").body("seven").await.dead_letter();
    assert_eq!(proxy.state(&id).await, "pending");
    let proxy = proxy.kill().await.start().await;
    proxy.dlq("replay", 0).await;
    proxy.post("/api/orders").body("eight").await;
    proxy.post("/api/orders").header("idempotency-key", "mine").await;
    proxy.get("/api/orders").await;

    let calls = api.calls();
    let keys: Vec<_> = calls.iter().map(|call| call.headers.get("idempotency-key")).collect();
    assert_eq!(keys[..3], [Some(keys[0].unwrap()); 3]);
    assert_ne!(keys[3].unwrap(), keys[0].unwrap());
    assert_eq!(keys[4].unwrap(), "mine");
    assert_eq!(keys[5], None);
}
