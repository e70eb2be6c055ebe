//! `dlq replay`: an operator sends stored requests again.

use serde_json::Value;

use crate::support::*;

/// Replays, checks the exit code, and returns the summary.
async fn replay(home: &Home, filters: &str, code: i32) -> Value {
    let output = home.cli(&format!("dlq replay --json {filters}")).await;
    output.exits(code).json_lines().pop().expect("a summary")
}

fn sorted_targets(api: &Upstream) -> Vec<String> {
    let mut targets = api.targets();
    targets.sort();
    targets
}

async fn assert_delivers_once(api: &Upstream, home: &Home, ids: &[String]) {
    let summary = replay(home, "", 0).await;
    assert_eq!(summary["resolved"], 3, "{summary}");
    assert_eq!(summary["failed"], 0, "{summary}");
    assert!(home.ids("").await.is_empty());
    assert_eq!(home.ids("--state resolved").await, ids);
    assert_eq!(replay(home, "", 0).await["resolved"], 0);
    assert_eq!(sorted_targets(api), ["/0", "/1", "/2"]);
}

#[tokio::test]
async fn pending_entries_are_delivered_once_through_a_running_proxy() {
    let (api, proxy, ids) = backlog(3, "").await;
    assert_delivers_once(&api, &proxy, &ids).await;
}

#[tokio::test]
async fn pending_entries_are_delivered_once_with_the_proxy_stopped() {
    let (api, proxy, ids) = backlog(3, "").await;
    assert_delivers_once(&api, &proxy.stop().await, &ids).await;
}

#[tokio::test]
async fn pending_entries_are_delivered_once_after_a_crash() {
    let (api, proxy, ids) = backlog(3, "").await;
    assert_delivers_once(&api, &proxy.kill().await, &ids).await;
}

#[tokio::test]
async fn a_replay_after_a_restart_is_the_very_same_request() {
    let api = Upstream::start([status(503), status(201).body("created")]);
    let home = Home::with_url(&(api.url() + "/v1"), "retry: {max_retries: 0}");
    let proxy = home.start().await;
    let id = (proxy.put("/api/a%2Fb//c%3F%1F?x=%2B+&x=&token=t0ps3cret"))
        .header("authorization", "Bearer t0ps3cret")
        .header("x-tag", "b")
        .header("x-tag", "a")
        .header("spillway-run-id", "run-1")
        .body(noise(1000))
        .await
        .dead_letter();

    let proxy = proxy.kill().await.start().await;
    replay(&proxy, "", 0).await;

    let calls = api.calls();
    let (live, again) = (&calls[0], &calls[1]);
    assert_eq!(again.target, "/v1/a%2Fb//c%3F%1F?x=%2B+&x=&token=t0ps3cret");
    assert_eq!(again.method, live.method);
    assert_eq!(again.headers, live.headers);
    assert_eq!(again.body, live.body);
    let entry = proxy.entry(&id).await;
    assert_eq!(entry["state"], "resolved");
    assert_eq!(entry["response"]["body"], "created");
}

#[tokio::test]
async fn ids_and_filters_choose_what_is_replayed() {
    let (api, proxy, ids) = backlog(4, "").await;
    replay(&proxy, &ids[2], 0).await;
    replay(&proxy, "--path /3", 0).await;
    replay(&proxy, "--limit 1", 0).await;
    assert_eq!(api.targets(), ["/2", "/3", "/0"]);
    assert_eq!(proxy.ids("").await, ids[1..2]);
}

#[tokio::test]
async fn an_entry_in_review_is_replayed_only_when_asked_for() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "").await;
    let named = proxy.post("/api/named").await.dead_letter();
    proxy.post("/api/other").await;
    api.reset(ok());

    proxy.cli("dlq replay").await;
    assert_eq!(api.count(), 0);
    replay(&proxy, &named, 0).await;
    assert_eq!(api.targets(), ["/named"]);
    replay(&proxy, "--state review", 0).await;
    assert_eq!(api.targets(), ["/named", "/other"]);
}

#[tokio::test]
async fn a_replay_follows_the_upstreams_retry_policy() {
    let (api, proxy, _) = backlog(1, "").await;
    api.reset([status(529), status(529), ok()]);
    assert_eq!(replay(&proxy, "", 0).await["resolved"], 1);
    assert_eq!(api.count(), 3);
}

#[tokio::test]
async fn a_replay_against_an_api_still_down_ends_and_changes_nothing() {
    let (api, proxy, ids) = backlog(3, "").await;
    api.reset(status(521));
    assert_eq!(replay(&proxy, "", 3).await["resolved"], 0);
    assert_eq!(proxy.ids("--state all").await, ids);
    assert_eq!(proxy.ids("--state pending").await, ids);
}

#[tokio::test]
async fn a_401_leaves_entries_pending() {
    let (api, proxy, ids) = backlog(3, "").await;
    api.reset(status(401));
    replay(&proxy, "", 3).await;
    assert_eq!(proxy.ids("--state pending").await, ids);
}

#[tokio::test]
async fn an_entry_rejected_or_left_in_doubt_by_a_replay_goes_to_review() {
    for reply in [status(404), status(422), status(500), hang_up()] {
        let (api, proxy, ids) = backlog(1, "").await;
        api.reset(reply);
        assert_eq!(replay(&proxy, "", 3).await["failed"], 1);
        assert_eq!(proxy.ids("--state review").await, ids);
        assert_eq!(api.count(), 1);
    }
}

#[tokio::test]
async fn two_replays_at_once_send_nothing_twice() {
    let (api, proxy, _) = backlog(4, "").await;
    api.reset(ok().after(ms(200)));
    tokio::join!(proxy.cli("dlq replay"), proxy.cli("dlq replay"));
    assert_eq!(sorted_targets(&api), ["/0", "/1", "/2", "/3"]);
}

#[tokio::test]
async fn a_write_in_flight_at_a_crash_is_not_replayed_again() {
    let (api, proxy, ids) = backlog(1, "").await;
    api.reset([never(), ok()]);
    tokio::join!(proxy.cli("dlq replay"), async {
        api.called(1).await;
        proxy.signal(rustix::process::Signal::KILL);
    });

    let proxy = proxy.kill().await.start().await;
    proxy.cli("dlq replay").await;
    assert_eq!(proxy.ids("--state review").await, ids);
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn a_replay_may_probe_an_open_breaker_at_once() {
    let settings = "breaker: {consecutive_failures: 2, cooldown: 1h, hold: 0s}";
    let (_api, proxy, _) = backlog(3, settings).await;
    assert_eq!(replay(&proxy, "", 0).await["resolved"], 3);
    assert_eq!(proxy.get("/api/live").await.status, 200);
}

#[tokio::test]
async fn a_write_whose_idempotency_key_has_expired_goes_to_review_unsent() {
    let api = Upstream::start(status(500));
    let proxy = Proxy::start(&api, "retry: {max_retries: 0}").await;
    let id = proxy.post("/api/orders").header("idempotency-key", "k").await.dead_letter();
    let home = proxy.stop().await;
    assert_eq!(home.state(&id).await, "pending");
    home.edit_store("UPDATE entries SET first_sent_at = first_sent_at - 23 * 3600 * 1000");
    home.dlq("replay", 3).await;
    assert_eq!((home.state(&id).await, api.count()), ("review".into(), 1));
}
