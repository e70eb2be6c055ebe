//! Broken clients and a broken environment: a clear error, and other traffic goes on.

use crate::support::*;

async fn assert_still_serving(proxy: &Proxy, api: &Upstream) {
    assert_eq!(proxy.get("/api/next").await.status, 200);
    assert_eq!(api.targets(), ["/next"]);
}

#[tokio::test]
async fn a_malformed_request_gets_400() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let post = "POST /api/x HTTP/1.1\r\nHost: localhost\r\n";
    for text in [
        "this is not HTTP\r\n\r\n".to_owned(),
        format!("{post}no colon\r\n\r\n"),
        format!("{post}Content-Length: many\r\n\r\n"),
        format!("{post}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        format!("{post}Transfer-Encoding: chunked\r\n\r\nnot a size\r\n"),
    ] {
        let mut wire = Wire::open(proxy.address("data"), &text).await;
        assert_eq!(wire.status().await, 400, "{text:?}");
    }
    assert_still_serving(&proxy, &api).await;
}

#[tokio::test]
async fn an_unreadable_deadline_header_gets_400() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let request = proxy.get("/api/x").header("spillway-deadline", "soon");
    let answer = request.await;
    assert_eq!(answer.status, 400);
    let message = answer.error_message().to_lowercase();
    assert!(message.contains("spillway-deadline"), "{message}");
    assert_still_serving(&proxy, &api).await;
}

#[tokio::test]
async fn a_header_block_above_64_kib_gets_431() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    for (kib, expected) in [(70, 431), (60, 200)] {
        let padding = "x".repeat(kib * 1024);
        let text = format!("GET /api/{kib} HTTP/1.1\r\nHost: localhost\r\nX: {padding}\r\n\r\n");
        let mut wire = Wire::open(proxy.address("data"), &text).await;
        assert_eq!(wire.status().await, expected, "{kib} KiB");
    }
    assert_eq!(api.targets(), ["/60"]);
}

#[tokio::test]
async fn a_request_that_is_never_finished_gets_408() {
    let api = Upstream::start(ok());
    let home = Home::with_api(&api, "").setting("client_timeout: 700ms");
    let proxy = home.start().await;
    let head = "POST /api/x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n";
    let mut in_head = Wire::open(proxy.address("data"), head).await;
    let mut in_body = Wire::open(proxy.address("data"), &format!("{head}\r\nhalf")).await;
    assert_eq!(in_head.status().await, 408);
    assert_eq!(in_body.status().await, 408);
    assert_still_serving(&proxy, &api).await;
}

#[tokio::test]
async fn unfinished_requests_hold_up_nobody_and_are_never_forwarded() {
    let api = Upstream::start(ok());
    let home = Home::with_api(&api, "").setting("client_timeout: 1h");
    let proxy = home.start().await;
    let half = "POST /api/x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\nhalf";
    let mut stalled = Vec::new();
    for _ in 0..50 {
        stalled.push(Wire::open(proxy.address("data"), half).await);
    }
    assert_still_serving(&proxy, &api).await;
    drop(stalled);
    assert!(proxy.entries("--state all").await.is_empty());
    assert_eq!(api.count(), 1);
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let home = Home::with_url("http://127.0.0.1:9", "");
    for flag in ["--listen", "--admin-listen"] {
        let output = home.cli(&format!("run {flag} {address}")).await;
        output.exits(1).says(&address).says("in use");
    }
}

#[tokio::test]
async fn an_unwritable_store_is_a_refusal_to_start() {
    // Root may write anywhere, but not under a regular file.
    let home = Home::with_url("http://127.0.0.1:9", "")
        .file("a-file", "")
        .setting("store: {dir: a-file/store}");
    home.cli("run").await.exits(1).says("a-file/store");
}

#[tokio::test]
async fn a_second_proxy_on_one_store_is_refused_and_disturbs_nothing() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, "").await;
    proxy.post("/api/orders").await;

    proxy.cli("run").await.exits(1).says("spillway-data");

    api.listen();
    proxy.cli("dlq replay").await.exits(0);
    assert_eq!(api.targets(), ["/orders"]);
}
