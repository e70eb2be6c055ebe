//! The gate: one hint holds everyone it concerns, and nobody else.

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::support::*;

/// The request that meets the hint returns at once, which shows that the gate is now holding.
const NO_RETRIES: &str = "retry: {max_retries: 0}";

/// With this deadline a request that is wrongly held fails, where it would only be slow.
fn impatient(proxy: &Proxy, target: &str) -> Request {
    proxy.get(target).header("spillway-deadline", "5s")
}

async fn held_for(hint: &str) -> (Upstream, Proxy) {
    let api = Upstream::start([throttle(hint), ok()]);
    let proxy = Proxy::start(&api, NO_RETRIES).await;
    assert_eq!(proxy.get("/api/first").await.status, 429);
    (api, proxy)
}

#[tokio::test]
async fn one_hint_holds_every_request_and_costs_them_no_retry() {
    let (api, proxy) = held_for("1").await;
    let answers = join_all((0..5).map(|n| proxy.post(&format!("/api/{n}")).into_future())).await;
    for answer in answers {
        assert_eq!((answer.status, answer.attempts()), (200, 1));
    }
    assert!(api.gaps()[0] >= ms(1000), "{:?}", api.gaps());
}

#[tokio::test]
async fn a_hint_holds_only_its_own_credential() {
    for header in ["authorization", "x-api-key"] {
        let api = Upstream::start([throttle("50"), ok()]);
        let proxy = Proxy::start(&api, NO_RETRIES).await;
        proxy.get("/api/first").header(header, "ann").await;
        let bob = impatient(&proxy, "/api/first").header(header, "bob").await;
        assert_eq!(bob.status, 200, "{header}");
        let ann =
            impatient(&proxy, "/api/next").header(header, "ann").header("cookie", "a=b").await;
        assert_eq!((ann.status, ann.attempts()), (429, 0), "{header}");
    }
}

#[tokio::test]
async fn a_throttled_or_dead_upstream_does_not_hold_another() {
    let busy = Upstream::start(throttle("50"));
    let (dead, well) = (Upstream::stopped(ok()), Upstream::start(ok()));
    let home = Home::with_api(&busy, NO_RETRIES).upstream("dead", &dead.url(), NO_RETRIES);
    let proxy = home.upstream("well", &well.url(), "").start().await;
    proxy.get("/api/x").await;
    for n in 0..20 {
        assert_eq!(proxy.get(&format!("/dead/{n}")).await.status, 502);
    }
    assert_eq!(impatient(&proxy, "/well/x").await.status, 200);
}

#[tokio::test]
async fn held_requests_are_released_oldest_first() {
    let api = Upstream::start([throttle("2"), ok()]);
    // One at a time, so that the order of release is the order at the API.
    let proxy = Proxy::start(&api, "limit: {concurrency: 1}").await;
    let mut clients = vec![proxy.get("/api/0").spawn()];
    api.called(1).await;
    for n in 1..5 {
        sleep(ms(200)).await;
        clients.push(proxy.get(&format!("/api/{n}")).spawn());
    }
    join_all(clients).await;
    assert_eq!(api.targets(), ["/0", "/0", "/1", "/2", "/3", "/4"]);
}

#[tokio::test]
async fn a_hold_beyond_the_deadline_is_a_429_at_once() {
    let (api, proxy) = held_for("59").await;
    // A wait for this deadline would outlast the test's patience.
    let answer = proxy.post("/api/orders").header("spillway-deadline", "35s").body("order").await;
    assert_eq!((answer.status, answer.attempts(), api.count()), (429, 0, 1));
    assert_eq!(answer.reason(), Some("deadline"));
    assert!(answer.error_message().contains("deadline"), "{answer:?}");
    let seconds: u64 = answer.header("retry-after").unwrap().parse().unwrap();
    assert!(seconds >= 35, "{seconds}");
    let stored = json!({"state": "pending", "outcome": "not-sent", "category": "rate-limit"});
    assert_has(&proxy.entry(&answer.dead_letter()).await, stored);
}

#[tokio::test]
async fn a_long_hint_holds_its_own_path_until_a_second_path_gets_one() {
    let api = Upstream::start(|call: &Call| match call.target.starts_with("/tickets") {
        true => throttle("600"),
        false => ok(),
    });
    let proxy = Proxy::start(&api, "").await;
    assert_eq!(proxy.get("/api/tickets/1").await.attempts(), 1);
    assert_eq!(proxy.get("/api/tickets/1?page=2").await.attempts(), 0);
    assert_eq!(proxy.get("/api/users").await.status, 200);

    assert_eq!(proxy.get("/api/tickets/2").await.attempts(), 1);
    let answer = proxy.get("/api/users").await;
    assert_eq!((answer.status, answer.attempts()), (429, 0));
}

#[tokio::test]
async fn an_accepted_write_that_meets_a_hold_gets_its_receipt_at_once() {
    let (api, proxy) = held_for("50").await;
    let answer = proxy.post("/api/orders").header("prefer", "respond-async").body("order").await;
    answer.receipt();
    assert_has(&answer.json(), json!({"state": "scheduled", "reason": "queued"}));
    assert_eq!((answer.attempts(), api.count()), (0, 1));
}

#[tokio::test]
async fn an_accepted_write_is_delivered_once_the_hold_ends() {
    let (api, proxy) = held_for("3").await;
    let id = proxy.post("/api/orders").header("prefer", "respond-async").await.receipt();
    proxy.reaches(&id, "resolved").await;
    assert_eq!(api.targets(), ["/first", "/orders"]);
    assert!(api.gaps()[0] >= ms(3000), "{:?}", api.gaps());
}

#[tokio::test]
async fn a_write_whose_client_leaves_while_held_is_stored_unsent() {
    let (api, proxy) = held_for("50").await;
    eventually("a held write to be stored", async || {
        let client = proxy.post("/api/orders").body("order").spawn();
        sleep(ms(200)).await;
        drop(client);
        !proxy.ids("--method POST").await.is_empty()
    })
    .await;
    let entry = &proxy.entries("--method POST").await[0];
    assert_has(entry, json!({"reason": "client-gone", "outcome": "not-sent"}));
    assert_eq!(api.count(), 1);
}

/// Sends 1,000 requests from ten workers. Paced at under 33 a second, they would not end in time.
async fn a_thousand_requests(proxy: &Proxy, target: impl Fn(usize) -> String) {
    let worker = async |worker: usize| {
        for n in worker * 100..(worker + 1) * 100 {
            let target = target(n);
            let expected = if target == "/api/stuck" { 429 } else { 200 };
            assert_eq!(proxy.get(&target).await.status, expected, "{target}");
        }
    };
    patiently("a thousand requests", join_all((0..10).map(worker))).await;
}

#[tokio::test]
async fn one_url_that_always_gets_a_bare_429_does_not_slow_the_others() {
    let api =
        Upstream::start(|call: &Call| status(if call.target == "/stuck" { 429 } else { 200 }));
    let proxy = Proxy::start(&api, "").await;
    let target = |n| if n < 30 { "/api/stuck".into() } else { format!("/api/{n}") };
    a_thousand_requests(&proxy, target).await;
}

#[tokio::test]
async fn a_bare_429_on_one_call_in_fifty_does_not_slow_the_rest() {
    let api = Upstream::start(|call: &Call| status(if call.index % 50 == 7 { 429 } else { 200 }));
    let proxy = Proxy::start(&api, "").await;
    a_thousand_requests(&proxy, |n| format!("/api/{n}")).await;
}
