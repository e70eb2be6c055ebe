//! Accepted writes are delivered with nobody's help.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

const ACCEPTED: &str = "dead_letter: {respond: accepted}\nretry: {max_retries: 0}";

#[tokio::test]
async fn an_accepted_write_is_delivered_unchanged_when_the_api_returns() {
    let api = Upstream::stopped(status(201).body("made"));
    let proxy = Proxy::start(&api, ACCEPTED).await;
    let request = proxy.post("/api/a%2Fb?x=+").header("authorization", "Bearer t");
    let id = request.body(noise(600_000)).await.receipt();
    api.listen();
    proxy.reaches(&id, "resolved").await;

    let call = api.only_call();
    assert_eq!(call.target, "/a%2Fb?x=+");
    assert_eq!(call.headers["authorization"], "Bearer t");
    assert!(call.body == noise(600_000));
    assert_has(&proxy.entry(&id).await["response"], json!({"status": 201, "body": "made"}));
}

#[tokio::test]
async fn redelivery_goes_on_after_a_restart() {
    let api = Upstream::stopped(ok());
    let home = Home::with_api(&api, ACCEPTED).setting("shutdown_grace: 1s");
    let proxy = home.start().await;
    let id = proxy.post("/api/a").await.receipt();
    let home = proxy.stop().await;
    api.listen();
    home.start().await.reaches(&id, "resolved").await;
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn a_live_success_ends_a_long_backoff() {
    let settings = "dead_letter: {respond: accepted}
        retry: {max_retries: 0, base_delay: 1h, max_delay: 1h, jitter: none}";
    let api = Upstream::start(status(521));
    let proxy = Proxy::start(&api, settings).await;
    let id = proxy.post("/api/a").await.receipt();
    api.reset(ok());
    assert_eq!(proxy.get("/api/live").await.status, 200);
    proxy.reaches(&id, "resolved").await;
}

#[tokio::test]
async fn redelivery_is_never_earlier_than_the_api_asked_even_after_a_restart() {
    let api = Upstream::start([status(429).header("retry-after", 2), ok()]);
    let proxy = Proxy::start(&api, ACCEPTED).await;
    let id = proxy.post("/api/a").await.receipt();
    let proxy = proxy.kill().await.start().await;
    proxy.get("/api/live").await;
    proxy.reaches(&id, "resolved").await;

    let calls: Vec<_> = api.calls().into_iter().filter(|call| call.target == "/a").collect();
    assert_eq!(calls.len(), 2);
    assert!(calls[1].at - calls[0].at >= ms(2000));
}

#[tokio::test]
async fn after_redeliver_for_an_entry_waits_for_an_operator() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, "dead_letter: {respond: accepted, redeliver_for: 300ms}").await;
    let id = proxy.post("/api/a").await.receipt();
    proxy.reaches(&id, "pending").await;
    api.listen();
    assert_eq!(proxy.dlq("replay", 0).await["resolved"], 1);
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn an_entry_that_always_fails_does_not_hold_up_the_rest() {
    let api = Upstream::stopped(|call: &Call| match call.target.as_str() {
        "/poison" => status(500),
        _ => ok(),
    });
    let proxy = Proxy::start(&api, ACCEPTED).await;
    let poison = proxy.put("/api/poison").await.receipt();
    for n in 0..10 {
        proxy.post(&format!("/api/{n}")).await.receipt();
    }
    api.listen();
    eventually("the rest", async || proxy.ids("--state resolved").await.len() == 10).await;
    assert_eq!(proxy.ids("--state scheduled").await, [poison]);
}

#[tokio::test]
async fn a_redelivery_that_is_rejected_or_left_in_doubt_goes_to_review() {
    for reply in [status(422), status(404), status(500), hang_up()] {
        let api = Upstream::start([status(521), reply]);
        let proxy = Proxy::start(&api, ACCEPTED).await;
        proxy.reaches(&proxy.post("/api/a").await.receipt(), "review").await;
        assert_eq!(api.count(), 2);
    }
}

#[tokio::test]
async fn a_route_that_is_down_does_not_hold_up_a_healthy_one() {
    let settings = format!(
        "{ACCEPTED}\nroutes: [{{path: /down*, breaker: {{consecutive_failures: 1, cooldown: 1h}}}}]"
    );
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, &settings).await;
    // More than redelivery reads at a time.
    for _ in 0..300 {
        proxy.post("/api/down").await.receipt();
    }
    let healthy = proxy.post("/api/up").await.receipt();
    api.listen();
    proxy.reaches(&healthy, "resolved").await;
    assert_eq!(api.only_call().target, "/up");
}

#[tokio::test]
async fn redelivery_starts_gently_after_each_outage_whoever_finds_the_api_back() {
    let settings = format!(
        "{ACCEPTED}\nbreaker: {{consecutive_failures: 1, cooldown: 1s, hold: 1h}}
        rules: [{{status: 404, then: later, wait: 1h}}]"
    );
    let api = Upstream::start(status(404));
    let proxy = Proxy::start(&api, &settings).await;
    // This one keeps redelivery running between the outages.
    proxy.post("/api/late").await.receipt();
    let fill = async |count| {
        api.reset(status(521));
        for _ in 0..count {
            proxy.post("/api/event").await.receipt();
        }
    };
    fill(100).await;
    api.reset(ok());
    eventually("the first backlog", async || proxy.ids("").await.len() == 1).await;

    fill(40).await;
    let (slow, is_probe) = (Latch::default(), AtomicBool::new(true));
    let held = slow.clone();
    api.reset(move |call: &Call| match is_probe.swap(false, SeqCst) || call.target == "/live" {
        true => ok(),
        false => ok().until(&held),
    });
    let resends_under_way = async || {
        assert_eq!(proxy.get("/api/live").await.status, 200);
        api.targets()[1..].iter().filter(|target| *target == "/event").count()
    };
    eventually("redelivery", async || resends_under_way().await >= 4).await;
    for _ in 0..100 {
        assert_eq!(resends_under_way().await, 4);
    }
    slow.release();
}
