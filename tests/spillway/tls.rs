//! HTTPS to the API: whom the proxy trusts, who it says it is, and HTTP/2.

use futures_util::future::join_all;
use http::Version;

use crate::support::*;

const HOST: &str = "127.0.0.1";

async fn trusting(ca: &Authority, api: &Upstream) -> Proxy {
    let home = Home::with_api(api, "tls: {ca_file: ca.pem}");
    home.file("ca.pem", &ca.pem()).start().await
}

#[tokio::test]
async fn a_private_ca_is_trusted_when_named() {
    let ca = Authority::new("private");
    let api = Upstream::start_tls(ca.server(HOST), ok().body("hello"));
    let proxy = trusting(&ca, &api).await;
    assert_eq!(proxy.get("/api/orders").await.text(), "hello");
    assert_eq!(api.only_call().version, Version::HTTP_11);
}

#[tokio::test]
async fn the_systems_roots_are_trusted_by_default() {
    let ca = Authority::new("system");
    let api = Upstream::start_tls(ca.server(HOST), ok());
    let home =
        Home::with_api(&api, "").file("roots.pem", &ca.pem()).env("SSL_CERT_FILE", "roots.pem");
    assert_eq!(home.start().await.get("/api/orders").await.status, 200);
}

#[tokio::test]
async fn nothing_is_sent_past_a_certificate_from_a_stranger_or_for_another_name() {
    let ca = Authority::new("private");
    let stranger = Authority::new("stranger");
    for tls in [stranger.server(HOST), ca.server("other.test")] {
        let api = Upstream::start_tls(tls, ok());
        let proxy = trusting(&ca, &api).await;
        let answer = proxy.post("/api/orders").body("order").await;
        assert_eq!((answer.status, api.count()), (502, 0));
        assert!(answer.error_message().contains("certificate"), "{answer:?}");
        let entry = proxy.entry(&answer.dead_letter()).await;
        assert_eq!(entry["outcome"], "not-sent");
    }
}

#[tokio::test]
async fn a_client_certificate_opens_an_api_that_demands_one() {
    let (ca, clients) = (Authority::new("private"), Authority::new("clients"));
    let api = Upstream::start_tls(ca.server(HOST).clients_from(&clients), ok());

    let anonymous = trusting(&ca, &api).await;
    assert_eq!(anonymous.get("/api/anonymous").await.status, 502);

    let (certificate, key) = clients.client();
    let tls = "tls: {ca_file: ca.pem, cert_file: client.pem, key_file: client.key}";
    let home = Home::with_api(&api, tls)
        .file("ca.pem", &ca.pem())
        .file("client.pem", &certificate)
        .file("client.key", &key);
    assert_eq!(home.start().await.get("/api/known").await.status, 200);
    assert_eq!(api.targets(), ["/known"]);
}

#[tokio::test]
async fn a_missing_ca_file_is_named_at_start() {
    let home = Home::with_url("https://127.0.0.1:9", "tls: {ca_file: absent.pem}");
    let output = home.cli("run").await;
    assert_ne!(output.says("absent.pem").code, Some(0));
}

#[tokio::test]
async fn http2_is_used_when_the_api_offers_it() {
    let ca = Authority::new("private");
    let api = Upstream::start_tls(ca.server(HOST).h2(), [status(503), ok().body("stored")]);
    let proxy = trusting(&ca, &api).await;
    let body = noise(3_000_000);

    let answer = proxy.put("/api/a%2Fb?x=%2B").body(body.clone()).await;

    assert_eq!((answer.text(), answer.attempts()), ("stored", 2));
    for call in api.calls() {
        assert_eq!(call.version, Version::HTTP_2);
        assert_eq!(call.target, "/a%2Fb?x=%2B");
        assert!(call.body == body, "the body changed");
    }
}

#[tokio::test]
async fn concurrent_http2_calls_each_get_their_own_answer() {
    let ca = Authority::new("private");
    let all_arrived = Latch::default();
    let latch = all_arrived.clone();
    let echo = move |call: &Call| ok().body(call.target.clone()).until(&latch);
    let api = Upstream::start_tls(ca.server(HOST).h2(), echo);
    let proxy = trusting(&ca, &api).await;

    let clients: Vec<_> = (0..20).map(|n| proxy.get(&format!("/api/{n}")).spawn()).collect();
    api.called(20).await;
    all_arrived.release();

    for (n, answer) in join_all(clients).await.into_iter().enumerate() {
        assert_eq!(answer.unwrap().text(), format!("/{n}"));
    }
}

#[tokio::test]
async fn a_write_whose_http2_stream_is_reset_is_not_resent() {
    let ca = Authority::new("private");
    let api = Upstream::start_tls(ca.server(HOST).h2(), [hang_up(), ok()]);
    let proxy = trusting(&ca, &api).await;
    let answer = proxy.post("/api/charges").body("charge").await;
    assert_eq!((answer.status, api.count()), (502, 1));
    assert_eq!(answer.reason(), Some("not-idempotent"));
}
