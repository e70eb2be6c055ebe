//! What is sent again, when, and what the client gets in the end.

use tokio::time::{sleep, sleep_until};

use crate::support::*;

/// The first call to each target gets `failure`, and the next succeeds.
fn failing_once(failure: Reply) -> Upstream {
    Upstream::start(move |call: &Call| match call.repeat {
        0 => failure.clone(),
        _ => ok(),
    })
}

#[tokio::test]
async fn a_read_is_retried_until_it_succeeds() {
    let api = Upstream::start([status(503), hang_up(), status(502), ok().body("orders")]);
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.status, answer.text()), (200, "orders"));
    assert_eq!((answer.attempts(), answer.reason()), (4, None));
    assert!(proxy.entries("--state all").await.is_empty());
}

#[tokio::test]
async fn the_client_gets_the_last_answer_when_retries_run_out() {
    let api = Upstream::start(|call: &Call| {
        status(500)
            .header("content-type", "application/json")
            .header("x-request-id", call.index)
            .body(format!(r#"{{"call":{}}}"#, call.index))
    });
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.status, answer.text()), (500, r#"{"call":3}"#));
    assert_eq!(answer.header("x-request-id"), Some("3"));
    assert_eq!(answer.reason(), Some("retries-exhausted"));
    assert_eq!((answer.attempts(), api.count()), (4, 4));
}

#[tokio::test]
async fn a_real_answer_is_preferred_to_a_later_network_error() {
    let api = Upstream::start([status(500).body("out of disk"), hang_up()]);
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.status, answer.text()), (500, "out of disk"));
    assert_eq!(answer.attempts(), 4);
}

#[tokio::test]
async fn an_unreachable_api_gives_502_after_retrying_even_a_post() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.post("/api/orders").body("order").await;
    assert_eq!((answer.status, answer.attempts()), (502, 4));
    assert_eq!(answer.reason(), Some("retries-exhausted"));
    assert!(answer.error_message().contains("refused"), "{answer:?}");
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_eq!(entry["state"], "pending");
    assert_eq!(entry["outcome"], "not-sent");
    assert_eq!(entry["category"], "network");
    assert!(entry["status"].is_null() && entry["response"].is_null());
}

#[tokio::test]
async fn a_silent_api_gives_504_and_only_the_read_is_retried() {
    let api = Upstream::start(never());
    let settings = "timeouts: {response: 300ms}
                    retry: {max_retries: 1}";
    let proxy = Proxy::start(&api, settings).await;
    let (read, write) = tokio::join!(proxy.get("/api/read"), proxy.post("/api/write"));
    assert_eq!((read.status, read.attempts()), (504, 2));
    assert_eq!((write.status, write.attempts()), (504, 1));
    let message = read.error_message();
    assert!(message.contains("timeouts.response"), "{message}");
    let entry = proxy.entry(&write.dead_letter()).await;
    assert_eq!(entry["category"], "timeout");
    assert_eq!(entry["outcome"], "unknown");
}

#[tokio::test]
async fn only_the_listed_statuses_are_retried() {
    let api = Upstream::start([status(409), status(500), ok()]);
    let proxy = Proxy::start(&api, "retry: {statuses: [409]}").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.status, answer.attempts()), (500, 2));
}

#[tokio::test]
async fn a_write_that_may_have_been_applied_is_sent_once_and_kept_for_review() {
    for (failure, seen) in [(status(503), 503), (hang_up(), 502)] {
        let api = failing_once(failure);
        let proxy = Proxy::start(&api, "").await;
        for (method, target) in [("POST", "/a"), ("PATCH", "/b"), ("PUT", "/index/_bulk")] {
            let request = proxy.request(method, &format!("/api{target}"));
            let answer = request.body("charge").await;
            assert_eq!((answer.status, answer.attempts()), (seen, 1), "{method}");
            assert_eq!(answer.reason(), Some("not-idempotent"));
            assert_eq!(answer.header("x-should-retry"), Some("false"));
            let entry = proxy.entry(&answer.dead_letter()).await;
            assert_eq!(entry["state"], "review");
            assert_eq!(entry["outcome"], "unknown");
        }
        assert_eq!(api.count(), 3);
    }
}

#[tokio::test]
async fn a_write_lost_on_a_reused_connection_is_not_resent() {
    let api = Upstream::start([ok(), hang_up(), ok()]);
    let proxy = Proxy::start(&api, "").await;
    let rest = "HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n";
    let mut wire = Wire::open(proxy.address("data"), &format!("GET /api/warm {rest}")).await;
    assert_eq!(wire.status().await, 200);
    wire.send(&format!("POST /api/charges {rest}")).await;
    assert_eq!(wire.status().await, 502);
    assert_eq!(api.targets(), ["/warm", "/charges"]);
}

#[tokio::test]
async fn repeatable_methods_are_retried_whatever_became_of_them() {
    let api = failing_once(hang_up());
    let proxy = Proxy::start(&api, "").await;
    for method in ["GET", "HEAD", "OPTIONS", "PUT", "DELETE"] {
        let answer = proxy.request(method, &format!("/api/{method}")).await;
        assert_eq!((answer.status, answer.attempts()), (200, 2), "{method}");
    }
}

#[tokio::test]
async fn an_idempotency_key_makes_a_post_repeatable() {
    let api = failing_once(status(500));
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.post("/api/x").header("idempotency-key", "k-1").await;
    assert_eq!((answer.status, answer.attempts()), (200, 2));
    assert_eq!(api.calls()[1].headers["idempotency-key"], "k-1");
}

#[tokio::test]
async fn the_idempotent_setting_overrides_the_method() {
    let api = failing_once(status(500));
    let always = Proxy::start(&api, "retry: {idempotent: true}").await;
    assert_eq!(always.post("/api/search").await.status, 200);
    let never = Proxy::start(&api, "retry: {idempotent: false}").await;
    assert_eq!(never.put("/api/doc").await.reason(), Some("not-idempotent"));
    assert_eq!(api.targets(), ["/search", "/search", "/doc"]);
}

#[tokio::test]
async fn a_post_that_the_api_refused_is_retried() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let busy = status(503).header("retry-after", "0.01");
    let refusals = [408, 429, 521, 523, 529].map(status).into_iter();
    for (n, refusal) in refusals.chain([busy]).enumerate() {
        api.reset([refusal, ok()]);
        let answer = proxy.post(&format!("/api/{n}")).await;
        assert_eq!((answer.status, answer.attempts()), (200, 2), "refusal {n}");
    }
}

#[tokio::test]
async fn one_unknown_attempt_makes_the_whole_request_unknown() {
    let api = Upstream::start([status(500), status(429)]);
    let proxy = Proxy::start(&api, "retry: {max_retries: 1}").await;
    let id = proxy.put("/api/doc").await.dead_letter();
    assert_eq!(proxy.entry(&id).await["outcome"], "unknown");
}

#[tokio::test]
async fn backoff_doubles_and_no_jitter_goes_below_its_floor() {
    for (jitter, floors) in
        [("none", [40, 80, 160]), ("additive", [40, 80, 160]), ("proportional", [20, 40, 80])]
    {
        let api = Upstream::start(status(503));
        let settings = format!("retry: {{base_delay: 40ms, jitter: {jitter}}}");
        Proxy::start(&api, &settings).await.get("/api/x").await;
        let gaps = api.gaps();
        assert_eq!(gaps.len(), 3);
        for (gap, floor) in gaps.iter().zip(floors) {
            assert!(*gap >= ms(floor), "{jitter}: {gaps:?}");
        }
    }
}

#[tokio::test]
async fn max_delay_caps_the_backoff() {
    let api = Upstream::start(status(503));
    // Uncapped, the sixteenth wait alone would be longer than the deadline.
    let settings = "retry: {max_retries: 16, max_delay: 10ms, jitter: none}";
    let answer = Proxy::start(&api, settings).await.get("/api/x").await;
    assert_eq!(answer.attempts(), 17);
}

#[tokio::test]
async fn a_wait_that_would_pass_the_deadline_ends_the_request_at_once() {
    let api = Upstream::start(status(503));
    let settings = "retry: {base_delay: 60s, jitter: none, deadline: 50s}";
    let answer = Proxy::start(&api, settings).await.get("/api/x").await;
    assert_eq!((answer.status, answer.attempts()), (503, 1));
    assert_eq!(answer.reason(), Some("deadline"));
}

#[tokio::test]
async fn a_request_can_bring_its_own_deadline() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "retry: {base_delay: 60s, jitter: none}").await;
    let answer = proxy.get("/api/x").header("spillway-deadline", "50s").await;
    assert_eq!((answer.attempts(), answer.reason()), (1, Some("deadline")));
}

#[tokio::test]
async fn the_deadline_does_not_cut_an_attempt_under_way() {
    let api = Upstream::start(ok().after(ms(800)));
    let proxy = Proxy::start(&api, "retry: {deadline: 500ms}").await;
    assert_eq!(proxy.get("/api/slow").await.status, 200);
}

#[tokio::test]
async fn a_client_that_leaves_during_backoff_ends_the_retries() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "retry: {base_delay: 1500ms, jitter: none}").await;

    let client = proxy.put("/api/doc").body("text").spawn();
    api.called(1).await;
    drop(client);

    eventually("an entry", async || proxy.ids("").await.len() == 1).await;
    assert_eq!(proxy.entries("").await[0]["reason"], "client-gone");
    sleep_until(api.calls()[0].at + ms(1800)).await;
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn a_read_is_cancelled_when_its_client_leaves_and_is_no_failure() {
    let api = Upstream::start([never(), ok()]);
    let settings = "breaker: {consecutive_failures: 1, cooldown: 1m, hold: 0s}";
    let proxy = Proxy::start(&api, settings).await;

    let client = proxy.get("/api/report").spawn();
    api.called(1).await;
    drop(client);
    eventually("the call to end", async || api.replies_under_way() == 0).await;

    assert_eq!(proxy.get("/api/next").await.status, 200);
    assert_eq!(api.targets(), ["/report", "/next"]);
    assert!(proxy.entries("").await.is_empty());
    let abandoned = "spillway_requests_total result=abandoned";
    proxy.metric_reaches(abandoned, 1).await;
}

#[tokio::test]
async fn a_write_under_way_finishes_after_its_client_leaves() {
    let client_gone = Latch::default();
    let api = Upstream::start(status(500).until(&client_gone));
    let proxy = Proxy::start(&api, "").await;

    let client = proxy.post("/api/charges").body("charge").spawn();
    api.called(1).await;
    drop(client);
    sleep(ms(200)).await;
    assert_eq!(api.replies_under_way(), 1, "the write was cancelled");
    client_gone.release();

    eventually("an entry", async || proxy.ids("").await.len() == 1).await;
    let entry = &proxy.entries("").await[0];
    assert_eq!(entry["status"], 500);
    assert_eq!(entry["state"], "review");
}
