//! Request bodies: the same bytes every time, within limits.

use bytes::Bytes;
use tokio::net::TcpListener;

use crate::support::*;

#[track_caller]
fn assert_every_call_carried(api: &Upstream, calls: usize, body: &Bytes) {
    assert_eq!(api.count(), calls);
    for call in api.calls() {
        assert_eq!(call.body.len(), body.len(), "call {}", call.index);
        assert!(call.body == body, "call {} has other bytes", call.index);
    }
}

#[tokio::test]
async fn every_attempt_carries_the_same_bytes() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    for len in [0, 1, 100_000, 5_000_000] {
        api.reset([status(503), hang_up(), ok()]);
        let body = noise(len);
        let answer = proxy.put(&format!("/api/{len}")).body(body.clone()).await;
        assert_eq!(answer.status, 200);
        assert_every_call_carried(&api, 3, &body);
    }
}

#[tokio::test]
async fn a_chunked_multipart_body_is_the_same_on_retry_and_replay() {
    let api = Upstream::start([status(503), status(503), ok()]);
    let proxy = Proxy::start(&api, "retry: {max_retries: 1}").await;
    let content_type = "multipart/form-data; boundary=cut";
    let head = b"--cut\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n";
    let body = Bytes::from([&head[..], &noise(300_000), b"\r\n--cut--\r\n"].concat());

    let request = proxy.put("/api/file").header("content-type", content_type);
    request.chunked(body.clone()).await;
    proxy.cli("dlq replay").await.exits(0);

    assert_every_call_carried(&api, 3, &body);
    for call in api.calls() {
        assert_eq!(call.headers["content-type"], content_type);
    }
}

#[tokio::test]
async fn a_body_outlasts_refused_connections() {
    let api = Upstream::stopped(ok());
    let settings = "retry: {max_retries: 1000, max_delay: 50ms}
                    breaker: {enabled: false}";
    let proxy = Proxy::start(&api, settings).await;
    let body = noise(100_000);

    let client = proxy.post("/api/orders").body(body.clone()).spawn();
    eventually("a refused connection", async || {
        proxy.metric("spillway_retries_total cause=network").await >= Some(1.0)
    })
    .await;
    api.listen();

    assert_eq!(client.await.unwrap().status, 200);
    assert_every_call_carried(&api, 1, &body);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_large_upload_is_retried_stored_and_replayed_in_bounded_memory() {
    let api = Upstream::start([status(503), status(503), ok()]);
    let proxy = Proxy::start(&api, "retry: {max_retries: 1}").await;
    let before = proxy.peak_memory();
    let body = noise(50_000_000);

    proxy.put("/api/archive").body(body.clone()).await;
    proxy.cli("dlq replay").await.exits(0);

    assert_every_call_carried(&api, 3, &body);
    let growth = proxy.peak_memory() - before;
    assert!(growth < 32 << 20, "memory grew by {growth} bytes");
}

#[tokio::test]
async fn a_body_above_max_body_gets_413() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "max_body: 1KiB").await;
    let declared = proxy.post("/api/declared").body(noise(1025));
    let undeclared = proxy.post("/api/undeclared").chunked(noise(1025));
    for request in [declared, undeclared] {
        let answer = request.await;
        assert_eq!((answer.status, answer.attempts()), (413, 0));
        assert!(answer.error_message().contains("max_body"), "{answer:?}");
    }
    assert_eq!(proxy.post("/api/fits").body(noise(1024)).await.status, 200);
    assert_eq!(api.targets(), ["/fits"]);
}

#[tokio::test]
async fn an_upload_that_expects_100_continue_needs_none_from_the_api() {
    // The scripted upstream would send 100 by itself, so this test plays the API.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let proxy = Home::with_url(&url, "").start().await;
    let head = "PUT /api/file HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
                Expect: 100-continue\r\nContent-Length: 7\r\n\r\n";

    let mut client = Wire::open(proxy.address("data"), head).await;
    assert_eq!(client.status().await, 100);
    client.send("payload").await;
    let (socket, _) = patiently("a call", listener.accept()).await.unwrap();
    let mut api = Wire::from(socket);
    api.read_through("\r\n\r\npayload").await;
    api.send("HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\ndone").await;

    assert_eq!(client.status().await, 201);
    assert_eq!(client.rest().await, "done");
}

#[tokio::test]
async fn a_whole_write_is_sent_even_if_its_client_closes_at_once() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let chunked = "transfer-encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n";
    for (n, body) in [chunked, "content-length: 2\r\n\r\nhi"].repeat(5).iter().enumerate() {
        let request = format!("POST /api/{n} HTTP/1.1\r\nhost: localhost\r\n{body}");
        drop(Wire::open(proxy.address("data"), &request).await);
    }
    api.called(10).await;
    assert_eq!(api.bodies(), ["hi"; 10]);
}
