//! Retry-After: never earlier than asked, and never fooled.
//!
//! A hint may hold its whole upstream, so each case has a proxy of its own.

use std::time::{Duration, SystemTime};

use httpdate::fmt_http_date;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// How long the proxy waits after `reply` before its retry, which must succeed.
async fn wait_after(reply: Reply, settings: &str) -> Duration {
    let api = Upstream::start([reply, ok()]);
    let answer = Proxy::start(&api, settings).await.get("/api/x").await;
    assert_eq!((answer.status, answer.attempts()), (200, 2), "{answer:?}");
    api.gaps()[0]
}

#[tokio::test]
async fn a_retry_is_never_earlier_than_the_seconds_asked() {
    let waits = tokio::join!(
        wait_after(throttle("1"), ""),
        wait_after(throttle("2.0"), ""),
        wait_after(throttle("0.493"), ""),
        wait_after(status(503).header("retry-after", "1"), ""),
    );
    assert!(waits.0 >= ms(1000), "{waits:?}");
    assert!(waits.1 >= ms(2000), "{waits:?}");
    assert!(waits.2 >= ms(493), "{waits:?}");
    assert!(waits.3 >= ms(1000), "{waits:?}");
}

#[tokio::test]
async fn a_date_is_read_against_the_apis_own_clock() {
    let a_second_after = |clock: SystemTime| {
        throttle(&fmt_http_date(clock + ms(1000))).header("date", fmt_http_date(clock))
    };
    let (behind, ahead) = tokio::join!(
        wait_after(a_second_after(SystemTime::now() - HOUR), ""),
        wait_after(a_second_after(SystemTime::now() + HOUR), ""),
    );
    assert!(behind >= ms(1000), "{behind:?}");
    assert!(ahead >= ms(1000), "{ahead:?}");
}

#[tokio::test]
async fn a_hint_replaces_the_backoff_whether_longer_or_shorter() {
    let (above_max_delay, below_base_delay) = tokio::join!(
        wait_after(throttle("0.3"), "retry: {max_delay: 10ms}"),
        wait_after(throttle("0.05"), "retry: {base_delay: 60s, jitter: none}"),
    );
    assert!(above_max_delay >= ms(300), "{above_max_delay:?}");
    assert!(below_base_delay >= ms(50), "{below_base_delay:?}");
}

#[tokio::test]
async fn a_hint_that_is_unreadable_or_past_leaves_the_normal_backoff() {
    for hint in ["NaN", "-1", "soon", "", "Sun, 06 Nov 1994 08:49:37 GMT"] {
        let wait = wait_after(throttle(hint), "retry: {base_delay: 50ms, jitter: none}").await;
        assert!(wait >= ms(50), "{hint:?}: {wait:?}");
    }
}

#[tokio::test]
async fn a_hint_beyond_the_deadline_is_passed_on_at_once() {
    let api = Upstream::start([throttle("3600"), ok()]);
    let proxy = Proxy::start(&api, "retry: {deadline: 1m}").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.status, api.count()), (429, 1));
    assert_eq!(answer.reason(), Some("deadline"));
    assert_eq!(answer.header("retry-after"), Some("3600"));
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_eq!(entry["category"], "rate-limit");
}

#[tokio::test]
async fn a_wild_hint_gets_an_answer_and_does_not_pause_the_upstream() {
    for hint in
        ["9999999999", "99999999999999999999999999", "1e309", "Fri, 31 Dec 9999 23:59:59 GMT"]
    {
        let api = Upstream::start(move |call: &Call| match call.target.as_str() {
            "/wild" => throttle(hint),
            _ => ok(),
        });
        let proxy = Proxy::start(&api, "retry: {max_retries: 1}").await;
        assert_eq!(proxy.get("/api/wild").await.status, 429, "{hint}");
        assert_eq!(proxy.get("/api/other").await.status, 200, "{hint}");
    }
}

#[tokio::test]
async fn hinted_retries_count_toward_max_retries() {
    let api = Upstream::start(throttle("0.01"));
    let proxy = Proxy::start(&api, "retry: {max_retries: 2}").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!(answer.reason(), Some("retries-exhausted"));
    assert_eq!(api.count(), 3);
}

#[tokio::test]
async fn a_replay_is_never_earlier_than_the_hint_kept_with_the_entry() {
    let api = Upstream::start([throttle("1"), ok()]);
    let proxy = Proxy::start(&api, "retry: {max_retries: 0}").await;
    proxy.post("/api/orders").body("order").await;
    let home = proxy.kill().await;
    eventually("a replay to deliver it", async || home.cli("dlq replay").await.code == Some(0))
        .await;
    assert!(api.gaps()[0] >= ms(1000), "{:?}", api.gaps());
}

#[tokio::test]
async fn a_hint_stands_when_its_body_is_cut_short() {
    let api =
        Upstream::start([status(429).header("retry-after", "0.5").chunk("slow d").cut(), ok()]);
    let proxy = Proxy::start(&api, "").await;
    assert_eq!(proxy.post("/api/orders").await.status, 200);
    assert!(api.gaps()[0] >= ms(500));
}
