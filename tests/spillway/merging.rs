//! Under `respond: error` the caller may retry by itself, and its tries are one entry.

use serde_json::json;

use crate::support::*;

const ONE_TRY: &str = "retry: {max_retries: 0}";

fn order(proxy: &Proxy) -> Request {
    proxy.post("/api/orders").body("seven")
}

/// Sends an order, and leaves as a client with a short timeout would.
async fn time_out(proxy: &Proxy, api: &Upstream) {
    let impatient = order(proxy).spawn();
    api.called(1).await;
    assert!(tokio::time::timeout(ms(200), impatient).await.is_err());
}

#[tokio::test]
async fn an_identical_failure_adds_an_occurrence_even_after_a_restart() {
    let api = Upstream::start(status(521));
    let proxy = Proxy::start(&api, ONE_TRY).await;
    let id = order(&proxy).await.dead_letter();
    assert_eq!(order(&proxy).await.dead_letter(), id);
    let proxy = proxy.kill().await.start().await;
    assert_eq!(order(&proxy).await.dead_letter(), id);
    assert_has(&proxy.entry(&id).await, json!({"occurrences": 3, "state": "pending"}));
}

#[tokio::test]
async fn requests_that_differ_are_separate_entries() {
    let api = Upstream::start(status(521));
    let proxy = Proxy::start(&api, ONE_TRY).await;
    for request in [
        order(&proxy),
        order(&proxy).body("eight"),
        order(&proxy).header("x-tenant", "acme"),
        order(&proxy).header("authorization", "Bearer other"),
        proxy.post("/api/orders?again").body("seven"),
        proxy.put("/api/orders").body("seven"),
    ] {
        request.await;
    }
    assert_eq!(proxy.ids("").await.len(), 6);
}

#[tokio::test]
async fn the_worse_outcome_stands() {
    let api = Upstream::start([status(521), status(500), status(521)]);
    let proxy = Proxy::start(&api, ONE_TRY).await;
    let id = order(&proxy).await.dead_letter();
    order(&proxy).await;
    order(&proxy).await;
    let expected = json!({"occurrences": 3, "outcome": "unknown", "state": "review"});
    assert_has(&proxy.entry(&id).await, expected);
}

#[tokio::test]
async fn what_changes_on_each_try_does_not_make_another_entry() {
    let api = Upstream::start(status(521));
    let proxy = Proxy::start(&api, ONE_TRY).await;
    let attempt = |n: u8| {
        (proxy.post("/api/files"))
            .header("traceparent", &format!("00-{n:032}-{n:016}-01"))
            .header("x-request-id", &format!("r-{n}"))
            .header("x-stainless-retry-count", &n.to_string())
            .header("date", &format!("Mon, 01 Jan 2024 00:00:0{n} GMT"))
            .header("content-type", &format!("multipart/form-data; boundary=edge{n:016}"))
            .body(format!("--edge{n:016}\r\nx-part: 1\r\n\r\nseven\r\n--edge{n:016}--\r\n"))
    };
    assert_eq!(attempt(1).await.dead_letter(), attempt(2).await.dead_letter());
}

#[tokio::test]
async fn the_callers_own_success_resolves_the_entry() {
    let api = Upstream::start([status(521), status(409), ok()]);
    let proxy = Proxy::start(&api, ONE_TRY).await;
    let id = order(&proxy).await.dead_letter();
    let proxy = proxy.kill().await.start().await;
    order(&proxy).await;
    assert_eq!(proxy.state(&id).await, "pending");

    order(&proxy).await;
    proxy.dlq("replay", 0).await;
    assert_eq!(proxy.state(&id).await, "resolved");
    assert_eq!(api.count(), 3);
}

#[tokio::test]
async fn a_success_with_another_credential_sends_the_entry_to_review() {
    let api = Upstream::start([status(521), ok()]);
    let proxy = Proxy::start(&api, ONE_TRY).await;
    let id = order(&proxy).header("authorization", "Bearer old").await.dead_letter();
    order(&proxy).header("authorization", "Bearer new").await;
    proxy.reaches(&id, "review").await;
}

#[tokio::test]
async fn replay_leaves_an_entry_alone_while_its_twin_is_in_flight() {
    let answer = Latch::default();
    let api = Upstream::start([status(521), ok().until(&answer), ok()]);
    let proxy = Proxy::start(&api, ONE_TRY).await;
    let id = order(&proxy).await.dead_letter();
    let twin = order(&proxy).spawn();
    api.called(2).await;
    assert_has(&proxy.dlq("replay", 3).await, json!({"resolved": 0, "skipped": 1}));

    answer.release();
    twin.await.unwrap();
    proxy.reaches(&id, "resolved").await;
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn a_client_that_timed_out_and_tried_again_leaves_nothing_to_replay() {
    let api = Upstream::start([status(521), ok()]);
    let proxy = Proxy::start(&api, "retry: {base_delay: 1m, jitter: none}").await;
    time_out(&proxy, &api).await;
    assert_eq!(order(&proxy).await.status, 200);

    let home = proxy.stop().await;
    let pending = home.entries("--state pending").await;
    assert!(pending.is_empty(), "{pending:#?}");
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn a_try_that_fails_after_its_twin_succeeded_is_not_left_to_replay() {
    let fail = Latch::default();
    let api = Upstream::start([status(521).until(&fail), ok()]);
    let proxy = Proxy::start(&api, ONE_TRY).await;
    time_out(&proxy, &api).await;
    assert_eq!(order(&proxy).await.status, 200);
    fail.release();

    let home = proxy.stop().await;
    let pending = home.entries("--state pending").await;
    assert!(pending.is_empty(), "{pending:#?}");
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn a_replay_that_is_waiting_gives_way_to_the_callers_own_retry() {
    let api = Upstream::start([status(422), status(521), ok()]);
    let proxy = Proxy::start(&api, "retry: {base_delay: 2s, jitter: none}").await;
    let id = order(&proxy).await.dead_letter();
    let caller = async {
        api.called(2).await;
        assert_eq!(order(&proxy).await.status, 200);
    };
    let replay = format!("dlq replay {id}");
    tokio::join!(proxy.cli(&replay), caller);
    assert_eq!(api.count(), 3);
}

#[tokio::test]
async fn an_empty_idempotency_key_makes_no_two_accepted_writes_one() {
    let api = Upstream::start(status(422));
    let proxy = Proxy::start(&api, "dead_letter: {respond: accepted}").await;
    let send = async || order(&proxy).header("idempotency-key", "").await.dead_letter();
    assert_ne!(send().await, send().await);
}
