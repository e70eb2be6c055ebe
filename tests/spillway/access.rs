//! Who may use the two ports. Clients off loopback are tested in tests/services.

use crate::support::*;

#[tokio::test]
async fn pages_from_other_sites_can_use_neither_port() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let foreign = [
        ("origin", "https://a.test"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ];
    for (name, value) in foreign {
        assert_eq!(proxy.post("/api/x").header(name, value).await.status, 403, "{name}");
        assert_eq!(proxy.admin("/api/status").header(name, value).await.status, 403, "{name}");
    }
    for listener in ["data", "admin"] {
        let rebound = "GET /api/status HTTP/1.1\r\nhost: rebound.example.com:7420\r\n\r\n";
        assert_eq!(Wire::open(proxy.address(listener), rebound).await.status().await, 403);
    }
    assert_eq!(api.count(), 0);

    assert_eq!(proxy.get("/api/x").header("sec-fetch-mode", "cors").await.status, 200);
    let own = format!("http://{}", proxy.address("admin"));
    assert_eq!(proxy.admin("/api/status").header("origin", &own).await.status, 200);
}

#[tokio::test]
async fn a_token_guards_the_api_but_not_probes_or_metrics() {
    let home = Home::with_url("http://127.0.0.1:9", "").env("TOKEN", "s3cret");
    let proxy = home.reconfigured("admin: {", "admin: {token: '${TOKEN}', ").start().await;
    for open in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(proxy.admin(open).await.status, 200);
    }
    for (authorization, status) in [("", 401), ("Bearer s3cre", 401), ("Bearer s3cret", 200)] {
        assert_eq!(
            proxy.admin("/api/dead-letters").header("authorization", authorization).await.status,
            status
        );
    }
    proxy.cli("dlq purge").await.exits(0);
}

#[tokio::test]
async fn a_data_port_off_loopback_needs_allow_from() {
    let home = Home::with_url("http://127.0.0.1:9", "listen: 0.0.0.0:0");
    home.cli("check").await.exits(2).says("upstreams.api.listen").says("allow_from");
    home.setting("allow_from: [10.0.0.0/8, 192.0.2.1]").cli("check").await.exits(0);
}
