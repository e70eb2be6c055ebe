//! Where a request goes, and that it arrives, and is answered, unchanged.

use std::{collections::HashSet, io::Write};

use flate2::{Compression, write::GzEncoder};
use http::{HeaderMap, Version};
use tokio::time::sleep;

use crate::support::*;

fn values<'a>(headers: &'a HeaderMap, name: &str) -> Vec<&'a str> {
    let all = headers.get_all(name).iter();
    all.map(|value| value.to_str().unwrap()).collect()
}

#[tokio::test]
async fn a_healthy_api_gets_the_request_and_gives_its_own_answer() {
    let api = Upstream::start(status(201).header("x-request-id", "r-1").body("created"));
    let proxy = Proxy::start(&api, "").await;

    let request = proxy.post("/api/orders?dry=1").body("order");
    let answer = request.header("authorization", "Bearer t").await;

    assert_eq!((answer.status, answer.text()), (201, "created"));
    assert_eq!(answer.header("x-request-id"), Some("r-1"));
    assert_eq!((answer.attempts(), answer.reason()), (1, None));
    let call = api.only_call();
    assert_eq!(call.method, "POST");
    assert_eq!(call.target, "/orders?dry=1");
    assert_eq!(call.body, "order");
    assert_eq!(call.headers["authorization"], "Bearer t");
    assert_eq!(call.headers["host"], api.address().to_string());
}

#[tokio::test]
async fn the_first_path_segment_chooses_the_upstream() {
    let (api, api2) = (Upstream::start(ok()), Upstream::start(ok()));
    let home = Home::with_api(&api, "").upstream("api2", &api2.url(), "");
    let proxy = home.start().await;
    for target in ["/api/a", "/api2/b", "/api/", "/api", "/api?x=1"] {
        assert_eq!(proxy.get(target).await.status, 200, "{target}");
    }
    assert_eq!(api.targets(), ["/a", "/", "/", "/?x=1"]);
    assert_eq!(api2.targets(), ["/b"]);
}

#[tokio::test]
async fn an_upstreams_own_port_takes_no_prefix() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "listen: 127.0.0.1:0").await;
    let answer = Request::new(proxy.address("upstream:api"), "GET", "/api/orders?page=2").await;
    assert_eq!(answer.status, 200);
    assert_eq!(api.targets(), ["/api/orders?page=2"]);
}

#[tokio::test]
async fn an_absolute_form_request_goes_to_the_upstream_for_its_host() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get(&format!("{}/orders?page=2", api.url())).await;
    assert_eq!(answer.status, 200);
    assert_eq!(api.targets(), ["/orders?page=2"]);
}

#[tokio::test]
async fn an_absolute_form_request_for_any_other_host_is_not_forwarded() {
    let (api, stranger) = (Upstream::start(ok()), Upstream::start(ok()));
    let proxy = Proxy::start(&api, "").await;
    let url = format!("http://localhost:{}/api/x", stranger.address().port());
    assert_eq!(proxy.get(&url).await.status, 404);
    assert_eq!((api.count(), stranger.count()), (0, 0));
}

#[tokio::test]
async fn an_unknown_name_gets_404() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/apiary/orders").await;
    assert_eq!((answer.status, answer.attempts()), (404, 0));
    assert!(answer.error_message().contains("apiary"), "{answer:?}");
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn tunnels_and_websockets_get_501() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let tunnel = proxy.request("CONNECT", &api.address().to_string());
    let websocket =
        (proxy.get("/api/feed")).header("connection", "Upgrade").header("upgrade", "websocket");
    for (request, word) in [(tunnel, "connect"), (websocket, "websocket")] {
        let answer = request.await;
        assert_eq!(answer.status, 501);
        let message = answer.error_message();
        assert!(message.to_lowercase().contains(word), "{message}");
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn targets_arrive_byte_for_byte() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let targets =
        ["/a%2Fb//c%3F%1F?x=%2B+&x=", "//doubled/", "/lower%2fcase?", "/metrics", "/healthz"];
    for target in targets {
        proxy.get(&format!("/api{target}")).await;
    }
    assert_eq!(api.targets(), targets);
}

#[tokio::test]
async fn a_base_path_goes_before_the_target() {
    let api = Upstream::start(ok());
    for base in ["/v1", "/v1/"] {
        let home = Home::with_url(&(api.url() + base), "");
        home.start().await.get("/api/a..b?up=/../x").await;
    }
    assert_eq!(api.targets(), ["/v1/a..b?up=/../x"; 2]);
}

#[tokio::test]
async fn a_target_cannot_climb_out_of_the_base_path() {
    let api = Upstream::start(ok());
    let proxy = Home::with_url(&(api.url() + "/v1"), "").start().await;
    for target in ["/../x", "/%2e%2e/x", "/.%2E/x", "/a/../../x", "/.."] {
        let answer = proxy.get(&format!("/api{target}")).await;
        assert_eq!(answer.status, 400, "{target}");
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn repeated_headers_keep_their_order_both_ways() {
    let api = Upstream::start(ok().header("set-cookie", "b=2").header("set-cookie", "a=1"));
    let proxy = Proxy::start(&api, "").await;
    let request = proxy.get("/api/x").header("x-tag", "b");
    let answer = request.header("x-tag", "a").await;
    assert_eq!(values(&api.only_call().headers, "x-tag"), ["b", "a"]);
    assert_eq!(values(&answer.headers, "set-cookie"), ["b=2", "a=1"]);
}

#[tokio::test]
async fn hop_by_hop_and_spillway_headers_stop_at_the_proxy_and_none_are_added() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    proxy
        .get("/api/orders")
        .header("x-kept", "1")
        .header("connection", "keep-alive, X-Hop")
        .header("x-hop", "1")
        .header("keep-alive", "timeout=5")
        .header("proxy-connection", "keep-alive")
        .header("proxy-authorization", "Basic eDp5")
        .header("te", "gzip")
        .header("spillway-deadline", "30s")
        .header("spillway-order-key", "k")
        .header("spillway-pipeline", "orders")
        .header("spillway-run-id", "run-1")
        .header("spillway-stage", "load")
        .header("spillway-partition", "7")
        .await;
    let call = api.only_call();
    let mut names: Vec<_> = call.headers.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["host", "x-kept"]);
}

#[tokio::test]
async fn hop_by_hop_response_headers_stop_at_the_proxy() {
    let reply = ok().header("connection", "x-hop").header("x-hop", 1);
    let api = Upstream::start(reply.header("keep-alive", "timeout=5"));
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!(answer.status, 200);
    assert_eq!(answer.header("x-hop"), None);
    assert_eq!(answer.header("keep-alive"), None);
}

#[tokio::test]
async fn a_compressed_answer_stays_compressed() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(b"orders").unwrap();
    let gzipped = encoder.finish().unwrap();
    let reply = ok().header("content-encoding", "gzip");
    let api = Upstream::start(reply.body(gzipped.clone()));
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/x").header("accept-encoding", "gzip").await;
    assert_eq!(answer.header("content-encoding"), Some("gzip"));
    assert_eq!(answer.body, gzipped);
}

#[tokio::test]
async fn a_head_answer_keeps_its_length_and_has_no_body() {
    let api = Upstream::start(ok().body("twelve bytes"));
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.request("HEAD", "/api/file").await;
    assert_eq!((answer.status, answer.attempts()), (200, 1));
    assert_eq!(answer.header("content-length"), Some("12"));
    assert_eq!(answer.body, "");
}

#[tokio::test]
async fn a_redirect_is_passed_on_and_not_followed() {
    let elsewhere = Upstream::start(ok());
    let location = format!("{}/moved", elsewhere.url());
    let api = Upstream::start(status(302).header("location", &location));
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!(answer.status, 302);
    assert_eq!(answer.header("location"), Some(location.as_str()));
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn an_http2_client_reaches_an_http1_api() {
    let api = Upstream::start([status(503), ok().body("stored")]);
    let proxy = Proxy::start(&api, "").await;
    let answer = proxy.put("/api/doc?v=1").body("text").http2().await;
    assert_eq!(answer.version, Version::HTTP_2);
    assert_eq!((answer.text(), answer.attempts()), ("stored", 2));
    for call in api.calls() {
        assert_eq!(call.version, Version::HTTP_11);
        assert_eq!(call.headers["host"], api.address().to_string());
        assert_eq!(call.target, "/doc?v=1");
        assert_eq!(call.body, "text");
    }
}

/// Calls over one connection to the proxy, so that one of its workers serves them all.
async fn call_on(wire: &mut Wire, method: &str) -> u16 {
    let head = "HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n";
    wire.send(&format!("{method} /api/orders {head}")).await;
    wire.status().await
}

fn connections_used(api: &Upstream) -> usize {
    let used: HashSet<_> = api.calls().iter().map(|call| call.connection).collect();
    used.len()
}

#[tokio::test]
async fn connections_are_reused() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let mut wire = Wire::open(proxy.address("data"), "").await;
    for _ in 0..20 {
        assert_eq!(call_on(&mut wire, "GET").await, 200);
    }
    let used = connections_used(&api);
    assert!(used <= 5, "20 calls took {used} connections");
}

#[tokio::test]
async fn a_connection_that_the_api_closed_while_idle_fails_no_write() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let mut wire = Wire::open(proxy.address("data"), "").await;
    for _ in 0..8 {
        assert_eq!(call_on(&mut wire, "POST").await, 200);
        api.close_connections().await;
        // A close that crosses a request on the wire is a different case: its outcome is unknown.
        sleep(ms(50)).await;
    }
    assert_eq!(api.count(), 8);
}

#[tokio::test]
async fn busy_connections_are_replaced_when_they_grow_old() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "timeouts: {connection_age: 200ms}").await;
    let mut wire = Wire::open(proxy.address("data"), "").await;
    eventually("a fourth connection", async || {
        assert_eq!(call_on(&mut wire, "POST").await, 200);
        connections_used(&api) >= 4
    })
    .await;
}

#[tokio::test]
async fn pipelined_answers_that_outrun_their_reader_arrive_whole_and_in_order() {
    const COUNT: usize = 600;
    let answer = |target: &str| format!("<{target}{}>", " ".repeat(15_000));
    let api = Upstream::start(move |call: &Call| ok().body(answer(&call.target)));
    let proxy = Proxy::start(&api, "").await;
    let request = |n, more| format!("GET /api/{n} HTTP/1.1\r\nhost: localhost\r\n{more}\r\n");
    let mut requests: String = (1..COUNT).map(|n| request(n, "")).collect();
    requests += &request(COUNT, "connection: close\r\n");
    let wire = Wire::open(proxy.address("data"), &requests).await;
    let mut seen = 0;
    let has_stalled = async || std::mem::replace(&mut seen, api.count()) == seen && seen > 0;
    eventually("the proxy to wait for its reader", has_stalled).await;

    let read = wire.rest().await;
    let bodies = read.split("\r\n\r\n").skip(1).filter_map(|text| text.split_inclusive('>').next());
    assert!(bodies.eq((1..=COUNT).map(|n| answer(&format!("/{n}")))));
}
