//! Order keys: old data never overwrites new.

use serde_json::json;

use crate::support::*;

const ONE_TRY: &str = "retry: {max_retries: 0}";

fn version(proxy: &Proxy, body: &'static str) -> Request {
    proxy.put("/api/doc").body(body)
}

#[tokio::test]
async fn accepted_writes_queue_and_go_one_at_a_time_oldest_first() {
    let first = Latch::default();
    let api = Upstream::start([status(521), ok().until(&first), ok()]);
    let settings = format!("{ONE_TRY}\ndead_letter: {{respond: accepted}}");
    let proxy = Proxy::start(&api, &settings).await;
    let event = |key, n| proxy.post(&format!("/api/{n}")).header("spillway-order-key", key);
    event("a", 0).await.receipt();
    api.called(2).await;
    for n in 1..4 {
        let answer = event("a", n).await;
        assert_eq!((answer.status, answer.reason(), answer.attempts()), (202, Some("queued"), 0));
    }
    assert_eq!(event("b", 9).await.status, 200);
    assert_eq!(api.targets(), ["/0", "/0", "/9"]);

    first.release();
    eventually("delivery", async || proxy.ids("").await.is_empty()).await;
    assert_eq!(api.targets()[3..], ["/1", "/2", "/3"]);
    assert!(api.calls().iter().all(|call| !call.headers.contains_key("spillway-order-key")));
}

#[tokio::test]
async fn a_replay_sends_one_targets_writes_one_at_a_time_oldest_first() {
    let api = Upstream::start(status(521));
    let proxy = Proxy::start(&api, ONE_TRY).await;
    for body in ["v1", "v2", "v3", "v4"] {
        version(&proxy, body).await;
    }
    api.reset(ok().after(ms(50)));
    proxy.dlq("replay", 0).await;
    assert_eq!(api.bodies(), ["v1", "v2", "v3", "v4"]);
    assert!(api.gaps().iter().all(|gap| *gap >= ms(50)), "{:?}", api.gaps());
}

#[tokio::test]
async fn a_write_overtaken_in_backoff_is_not_resent() {
    let fail = Latch::default();
    let api = Upstream::start([status(521).until(&fail), ok()]);
    let proxy = Proxy::start(&api, "").await;
    let old = version(&proxy, "v1").spawn();
    api.called(1).await;
    assert_eq!(version(&proxy, "v2").await.status, 200);
    fail.release();

    let old = old.await.unwrap();
    assert_eq!(old.reason(), Some("overtaken"));
    assert_eq!(proxy.state(&old.dead_letter()).await, "review");
    assert_eq!(api.bodies(), ["v1", "v2"]);
}

#[tokio::test]
async fn a_stored_write_that_is_overtaken_goes_to_review() {
    for method in ["PUT", "PATCH", "DELETE"] {
        let api = Upstream::start([status(521), ok()]);
        let proxy = Proxy::start(&api, ONE_TRY).await;
        let id = version(&proxy, "v1").await.dead_letter();
        let proxy = proxy.kill().await.start().await;
        proxy.request(method, "/api/doc").body("v2").await;

        proxy.cli("dlq replay").await;
        assert_has(&proxy.entry(&id).await, json!({"state": "review", "reason": "overtaken"}));
        assert_eq!(api.bodies(), ["v1", "v2"], "{method}");
    }
}

#[tokio::test]
async fn replaying_a_newer_write_alone_never_lets_the_older_follow_it() {
    let api = Upstream::start([status(521), status(521), ok()]);
    let proxy = Proxy::start(&api, ONE_TRY).await;
    version(&proxy, "v1").await;
    let newer = version(&proxy, "v2").await.dead_letter();
    proxy.cli(&format!("dlq replay {newer}")).await;
    proxy.dlq("replay", 0).await;
    assert_eq!(api.bodies()[2..].last().unwrap(), "v2");
}

#[tokio::test]
async fn writes_declared_independent_do_not_overtake_each_other() {
    let api = Upstream::start([status(521), ok()]);
    let proxy = Proxy::start(&api, "retry: {max_retries: 0, ordered: false}").await;
    version(&proxy, "batch 1").await;
    version(&proxy, "batch 2").await;
    proxy.dlq("replay", 0).await;
    assert_eq!(api.bodies(), ["batch 1", "batch 2", "batch 1"]);
}

#[tokio::test]
async fn a_value_written_changed_and_written_again_ends_as_the_last_write() {
    for respond in ["error", "accepted"] {
        let api = Upstream::stopped(ok());
        let settings = format!("{ONE_TRY}\ndead_letter: {{respond: {respond}}}");
        let proxy = Proxy::start(&api, &settings).await;
        for body in ["v1", "v2", "v1"] {
            version(&proxy, body).await.dead_letter();
        }
        api.listen();
        proxy.cli("dlq replay").await;
        eventually("delivery", async || proxy.ids("--state scheduled").await.is_empty()).await;
        assert!(proxy.ids("--state pending").await.is_empty(), "{respond}: {:?}", api.bodies());
        assert_eq!(api.bodies().last().unwrap(), "v1", "{respond}: {:?}", api.bodies());
    }
}

#[tokio::test]
async fn a_write_overtaken_in_backoff_is_not_redelivered_by_the_drain() {
    let api = Upstream::start([status(521), ok()]);
    let settings = "dead_letter: {respond: accepted}\nretry: {base_delay: 1m, jitter: none}";
    let proxy = Proxy::start(&api, settings).await;
    let old = proxy.put("/api/item").body("old").spawn();
    api.called(1).await;
    assert_eq!(proxy.put("/api/item").body("new").await.status, 200);
    let home = proxy.stop().await;
    assert_eq!(home.state(&old.await.unwrap().dead_letter()).await, "review");
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn a_value_written_again_does_not_join_its_overtaken_entry() {
    let api = Upstream::start([status(521), ok(), status(521), ok()]);
    let proxy = Proxy::start(&api, "retry: {max_retries: 0}").await;
    for value in ["on", "off", "on"] {
        proxy.put("/api/switch").body(value).await;
    }
    proxy.dlq("replay", 0).await;
    assert_eq!((api.count(), &api.calls()[3].body[..]), (4, &b"on"[..]));
}

#[tokio::test]
async fn a_write_overtaken_during_its_data_checks_is_not_sent() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "validate: {fix: {/v: [trim]}}").await;
    // A fixed write waits for its audit record, which this holds up.
    let store = rusqlite::Connection::open(proxy.path("spillway-data/dead-letters.db")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    let old = version(&proxy, r#"{"v": " old"}"#).spawn();
    proxy.metric_reaches("spillway_validation_total result=fixed", 1).await;
    assert_eq!(version(&proxy, r#"{"v": "new"}"#).await.status, 200);
    drop(store);

    assert_eq!(old.await.unwrap().reason(), Some("overtaken"));
    assert_eq!(api.bodies(), [r#"{"v": "new"}"#]);
}
