//! `via`: reaching the API through an egress proxy.

use crate::support::*;

const LOGIN: &str = "ann:planted%40pass@";
/// `ann:planted@pass`
const BASIC: &str = "Basic YW5uOnBsYW50ZWRAcGFzcw==";

fn through(egress: &Egress, login: &str, api: &Upstream) -> Home {
    Home::with_api(api, &format!("via: http://{login}{}", egress.address))
}

/// An HTTPS API, and a way to start a proxy that trusts it.
fn https() -> (Upstream, impl AsyncFn(Home) -> Proxy) {
    let ca = Authority::new("private");
    let api = Upstream::start_tls(ca.server("127.0.0.1"), ok().body("hello"));
    let pem = ca.pem();
    (api, async move |home: Home| {
        home.file("roots.pem", &pem).env("SSL_CERT_FILE", "roots.pem").start().await
    })
}

#[tokio::test]
async fn http_is_sent_in_absolute_form() {
    let api = Upstream::start(ok().body("hello"));
    let egress = Egress::to(&api).await;
    let proxy = through(&egress, "", &api).start().await;
    assert_eq!(proxy.post("/api/a%2Fb?x=1").body("order").await.text(), "hello");
    assert_eq!(egress.first_line(), format!("POST {}/a%2Fb?x=1 HTTP/1.1", api.url()));
    assert_eq!(egress.header("host"), Some(api.address().to_string()));
    assert_eq!(egress.header("proxy-authorization"), None);
    assert_eq!(api.only_call().body, "order");
}

#[tokio::test]
async fn a_login_in_the_url_becomes_proxy_authorization_and_is_never_shown() {
    let api = Upstream::start(ok());
    let egress = Egress::to(&api).await;
    let proxy = through(&egress, LOGIN, &api).start().await;
    assert_eq!(proxy.get("/api/orders").await.status, 200);
    assert_eq!(egress.header("proxy-authorization").unwrap(), BASIC);
    let shown = format!("{} {:?}", proxy.printed().await, proxy.log());
    assert!(!shown.contains("planted"), "{shown}");
}

#[tokio::test]
async fn https_is_tunnelled_and_neither_side_sees_the_others_credential() {
    let (api, start) = https();
    let egress = Egress::to(&api).await;
    let proxy = start(through(&egress, LOGIN, &api)).await;
    let answer = proxy.get("/api/orders").header("authorization", "Bearer token").await;
    assert_eq!(answer.text(), "hello");
    assert_eq!(egress.first_line(), format!("CONNECT {} HTTP/1.1", api.address()));
    assert_eq!(egress.header("proxy-authorization").unwrap(), BASIC);
    assert_eq!(egress.header("authorization"), None);
    let call = api.only_call();
    assert_eq!(call.target, "/orders");
    assert!(!call.headers.contains_key("proxy-authorization"));
}

#[tokio::test]
async fn a_refused_tunnel_leaves_a_write_unsent_and_says_why() {
    let (api, start) = https();
    let egress = Egress::refusing().await;
    let proxy = start(through(&egress, LOGIN, &api)).await;
    let answer = proxy.post("/api/orders").body("order").await;
    assert_eq!((answer.status, api.count()), (502, 0));
    let message = answer.error_message();
    assert!(message.contains("407") && !message.contains("planted"), "{message}");
    assert_eq!(proxy.entry(&answer.dead_letter()).await["outcome"], "not-sent");
}

#[tokio::test]
async fn an_egress_proxy_that_is_down_is_not_bypassed() {
    let (api, egress) = (Upstream::start(ok()), Upstream::stopped(ok()));
    let proxy = Proxy::start(&api, &format!("via: {}", egress.url())).await;
    assert_eq!((proxy.get("/api/orders").await.status, api.count()), (502, 0));
}

#[tokio::test]
async fn a_via_that_is_not_an_http_url_is_refused() {
    for via in ["nonsense", "socks5://127.0.0.1:9"] {
        let home = Home::with_url("http://127.0.0.1:9", &format!("via: {via}"));
        home.cli("check").await.exits(2).says("via");
    }
}
