//! `limit.rate` and `limit.concurrency`: requests queue, up to their deadline.

use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::*;

const ONE_AT_A_TIME: &str = "limit: {concurrency: 1}";

async fn assert_no_place_is_free(proxy: &Proxy) {
    let answer = proxy.get("/api/extra").header("spillway-deadline", "200ms").await;
    assert_eq!((answer.status, answer.attempts()), (429, 0), "{answer:?}");
    assert!(answer.header("retry-after").is_some(), "{answer:?}");
}

#[tokio::test]
async fn a_rate_allows_a_burst_of_at_most_a_seconds_worth() {
    let at_ten_a_second = async |rate: &str| {
        let api = Upstream::start(ok());
        let proxy = Proxy::start(&api, &format!("limit: {{rate: {rate}}}")).await;
        let started = Instant::now();
        join_all((0..25).map(|n| proxy.get(&format!("/api/{n}")).into_future())).await;
        assert_eq!(api.count(), 25);
        for call in &api.calls()[10..] {
            let earliest = ms(100) * (call.index as u32 - 10);
            assert!(call.at - started >= earliest, "{rate}: call {}", call.index);
        }
    };
    join_all(["10/s", "600/min", "36000/h"].map(at_ten_a_second)).await;
}

#[tokio::test]
async fn retries_count_toward_the_rate() {
    let api = Upstream::start([status(500), ok()]);
    let proxy = Proxy::start(&api, "limit: {rate: 1/s}").await;
    let started = Instant::now();
    assert_eq!(proxy.get("/api/orders").await.attempts(), 2);
    assert!(started.elapsed() >= ms(1000));
}

#[tokio::test]
async fn a_turn_beyond_the_deadline_is_a_429_at_once() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "limit: {rate: 1/h}").await;
    assert_eq!(proxy.get("/api/1").await.status, 200);
    let answer = proxy.get("/api/2").await;
    assert_eq!((answer.status, answer.attempts(), api.count()), (429, 0, 1));
    assert!(answer.error_message().contains("retry.deadline"), "{answer:?}");
}

#[tokio::test]
async fn no_more_calls_than_the_concurrency_are_under_way() {
    let latch = Latch::default();
    let api = Upstream::start(ok().until(&latch));
    let proxy = Proxy::start(&api, "limit: {concurrency: 3}").await;
    let clients: Vec<_> = (0..10).map(|n| proxy.get(&format!("/api/{n}")).spawn()).collect();
    api.called(3).await;
    assert_no_place_is_free(&proxy).await;
    assert_eq!(api.count(), 3);
    latch.release();
    for client in clients {
        assert_eq!(client.await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn a_place_is_held_until_a_streamed_body_ends() {
    let latch = Latch::default();
    let api = Upstream::start([ok().chunk("first").wait_for(&latch).chunk("last"), ok()]);
    let proxy = Proxy::start(&api, ONE_AT_A_TIME).await;
    let mut stream = proxy.get("/api/events").stream().await;
    stream.expect("first").await;
    assert_no_place_is_free(&proxy).await;
    latch.release();
    assert_eq!(stream.rest().await.unwrap(), "last");
    assert_eq!(proxy.get("/api/next").await.status, 200);
}

#[tokio::test]
async fn a_client_that_leaves_frees_its_place() {
    let endless = ok().chunk("first").wait_for(&Latch::default());
    let api = Upstream::start([never(), endless, ok()]);
    let proxy = Proxy::start(&api, ONE_AT_A_TIME).await;
    let before_the_head = proxy.get("/api/silent").spawn();
    api.called(1).await;
    drop(before_the_head);
    let mut mid_stream = proxy.get("/api/events").stream().await;
    mid_stream.expect("first").await;
    drop(mid_stream);
    assert_eq!(proxy.get("/api/next").await.status, 200);
}

#[tokio::test]
async fn a_request_in_backoff_holds_no_place() {
    let api = Upstream::start([status(500), ok()]);
    let settings = format!("{ONE_AT_A_TIME}\nretry: {{base_delay: 60s, jitter: none}}");
    let proxy = Proxy::start(&api, &settings).await;
    let _backing_off = proxy.get("/api/failing").spawn();
    api.called(1).await;
    assert_eq!(proxy.get("/api/next").await.status, 200);
}

#[tokio::test]
async fn a_limit_that_cannot_work_is_refused_by_name() {
    let rates = ["100", "0/s", "-1/s", "fast", "5/fortnight", "1/0s"].map(|rate| ("rate", rate));
    let counts = ["0", "-1", "1.5"].map(|count| ("concurrency", count));
    for (key, value) in rates.into_iter().chain(counts) {
        let home = Home::with_url("http://127.0.0.1:9", &format!("limit: {{{key}: {value}}}"));
        home.cli("check").await.exits(2).says(key);
    }
}
