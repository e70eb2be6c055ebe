//! Response bodies: buffered where that lets a cut be retried, and otherwise streamed.

use crate::support::*;

#[tokio::test]
async fn an_event_reaches_the_client_before_the_next_is_written() {
    let first_seen = Latch::default();
    let api = Upstream::start(ok().chunk("one\n").wait_for(&first_seen).chunk("two\n"));
    let proxy = Proxy::start(&api, "").await;
    let mut stream = proxy.get("/api/events").stream().await;
    stream.expect("one\n").await;
    first_seen.release();
    assert_eq!(stream.rest().await.unwrap(), "two\n");
}

#[tokio::test]
async fn a_live_stream_outlasts_the_deadline_and_every_timeout() {
    let events: Vec<_> = (0..15).map(|n| format!("data: {n}\n\n")).collect();
    let head = ok().header("content-type", "text/event-stream");
    let api = Upstream::start(
        events.iter().fold(head, |reply, event| reply.chunk(event.clone()).pause(ms(100))),
    );
    let settings = "retry: {deadline: 500ms}
                    timeouts: {response: 1s, idle: 1s, connection_age: 200ms}";
    let home = Home::with_api(&api, settings).setting("client_timeout: 1s");
    let answer = home.start().await.get("/api/events").await;
    assert_eq!(answer.text(), events.concat());
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn a_stream_cut_by_the_api_is_cut_for_the_client() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    for request in [proxy.get("/api/events"), proxy.get("/api/events").http2()] {
        let first_seen = Latch::default();
        api.reset(ok().chunk("one\n").wait_for(&first_seen).chunk("tw").cut());
        let mut stream = request.stream().await;
        stream.expect("one\n").await;
        first_seen.release();
        assert!(stream.rest().await.is_err(), "the cut looked like an end");
        assert_eq!(api.count(), 1);
    }
}

#[tokio::test]
async fn a_silent_stream_is_cut_by_the_idle_timeout() {
    let api = Upstream::start(ok().chunk("one\n").wait_for(&Latch::default()));
    let proxy = Proxy::start(&api, "timeouts: {idle: 500ms}").await;
    let mut stream = proxy.get("/api/events").stream().await;
    stream.expect("one\n").await;
    assert!(stream.rest().await.is_err(), "the cut looked like an end");
}

#[tokio::test]
async fn a_small_answer_cut_short_is_retried() {
    let cut = ok().header("content-length", 5).chunk("wh").cut();
    let api = Upstream::start([cut, ok().body("whole")]);
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.text(), answer.attempts()), ("whole", 2));
}

#[tokio::test]
async fn an_answer_longer_than_buffer_response_is_streamed() {
    let (half, half_seen) = ("x".repeat(1000), Latch::default());
    let reply = ok().header("content-length", 2000).chunk(half.clone());
    let api = Upstream::start(reply.wait_for(&half_seen).chunk(half.clone()));
    let proxy = Proxy::start(&api, "retry: {buffer_response: 1KiB}").await;
    let mut stream = proxy.get("/api/file").stream().await;
    stream.expect(&half).await;
    half_seen.release();
    assert_eq!(stream.rest().await.unwrap(), half);
}

#[tokio::test]
async fn an_error_longer_than_buffer_response_still_arrives_whole() {
    let page = noise(200_000);
    let api = Upstream::start(status(500).chunk(page.clone()));
    let proxy = Proxy::start(&api, "retry: {buffer_response: 1KiB}").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!((answer.status, answer.attempts()), (500, 4));
    assert!(answer.body == page, "the body changed");
}

#[tokio::test]
async fn a_client_that_leaves_mid_stream_ends_the_call_and_is_no_failure() {
    let api = Upstream::start([ok().chunk("one\n").wait_for(&Latch::default()), ok()]);
    let settings = "breaker: {consecutive_failures: 1, cooldown: 1m, hold: 0s}";
    let proxy = Proxy::start(&api, settings).await;

    let mut stream = proxy.get("/api/events").stream().await;
    stream.expect("one\n").await;
    drop(stream);
    eventually("the call to end", async || api.replies_under_way() == 0).await;

    assert_eq!(proxy.get("/api/next").await.status, 200);
    assert_eq!(api.targets(), ["/events", "/next"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_large_download_passes_in_bounded_memory() {
    let body = noise(50_000_000);
    let api = Upstream::start(ok().body(body.clone()));
    let proxy = Proxy::start(&api, "").await;
    let before = proxy.peak_memory();
    let answer = proxy.get("/api/archive").await;
    assert!(answer.body == body, "the body changed");
    let growth = proxy.peak_memory() - before;
    assert!(growth < 32 << 20, "memory grew by {growth} bytes");
}
