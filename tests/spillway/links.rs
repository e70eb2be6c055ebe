//! `Link` and `Location` lead back through the proxy, so that the next page does not escape it.

use crate::support::*;

/// A proxy for an API whose `url` ends in `/v1`.
async fn under_v1(settings: &str) -> (Upstream, Proxy) {
    let api = Upstream::start(ok());
    let proxy = Home::with_url(&format!("{}/v1", api.url()), settings).start().await;
    (api, proxy)
}

#[tokio::test]
async fn a_location_under_the_url_points_at_the_proxy_and_is_not_followed() {
    let (api, proxy) = under_v1("").await;
    for (location, expected) in [
        (format!("{}/v1/a%2Fb?x=%2B#top", api.url()), "/api/a%2Fb?x=%2B#top"),
        (format!("//{}/v1/users", api.address()), "/api/users"),
        ("/v1/users".into(), "/api/users"),
        ("8".into(), "/api/orders/8"),
        ("../users".into(), "/api/users"),
        ("?page=2".into(), "/api/orders/7?page=2"),
    ] {
        api.reset(status(302).header("location", &location));
        let answer = proxy.get("/api/orders/7").await;
        let expected = format!("http://{}{expected}", proxy.address("data"));
        assert_eq!(answer.header("location"), Some(&*expected), "{location}");
        assert_eq!((answer.status, api.count()), (302, 1));
    }
}

#[tokio::test]
async fn a_location_outside_the_url_is_left_alone() {
    let (api, proxy) = under_v1("").await;
    let elsewhere = Upstream::start(ok());
    for location in [format!("{}/v10/x", api.url()), format!("{}/v1/x", elsewhere.url())] {
        api.reset(status(302).header("location", &location));
        assert_eq!(proxy.get("/api/orders").await.header("location"), Some(&*location));
    }
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn each_link_is_rewritten_and_its_parameters_and_the_body_are_not() {
    let (api, proxy) = under_v1("").await;
    let links = |base: &str| {
        [
            format!(r#"<{base}/o?ids=1,2>; rel="next"; title="a, <b>", <{base}/o?p=9>; rel=last"#),
            format!("<https://docs.test/>; rel=help, <{base}/o>; rel=first"),
        ]
    };
    let [one, two] = links(&format!("{}/v1", api.url()));
    api.reset(ok().header("link", &one).header("link", two).body(one.clone()));
    let answer = proxy.get("/api/o").await;
    let got: Vec<_> = answer.headers.get_all("link").iter().map(|v| v.to_str().unwrap()).collect();
    assert_eq!(got, links(&format!("http://{}/api", proxy.address("data"))));
    assert_eq!(answer.text(), one);
}

#[tokio::test]
async fn a_link_leads_back_the_way_the_client_came() {
    let (api, proxy) = under_v1("listen: 127.0.0.1:0").await;
    let next = format!("{}/v1/next", api.url());
    api.reset(status(201).header("location", &next));

    let by_name = proxy.get("/api/orders").header("host", "localhost:7420").await;
    assert_eq!(by_name.header("location"), Some("http://localhost:7420/api/next"));

    let port = proxy.address("upstream:api");
    let by_own_port = Request::new(port, "GET", "/orders").await;
    assert_eq!(by_own_port.header("location"), Some(&*format!("http://{port}/next")));
}

#[tokio::test]
async fn for_an_absolute_form_request_only_the_scheme_changes() {
    let ca = Authority::new("private");
    let api = Upstream::start_tls(ca.server("127.0.0.1"), ok());
    api.reset(status(302).header("location", format!("{}/next", api.url())));
    let home = Home::with_api(&api, "tls: {ca_file: ca.pem}").file("ca.pem", &ca.pem());
    let answer = home.start().await.get(&format!("http://{}/orders", api.address())).await;
    assert_eq!(answer.header("location"), Some(&*format!("http://{}/next", api.address())));
}

#[tokio::test]
async fn a_malformed_link_passes_unchanged() {
    let (api, proxy) = under_v1("").await;
    for link in ["", "</v1/unclosed", "rel=next", "<http://[>; rel=next"] {
        api.reset(ok().header("link", link));
        assert_eq!(proxy.get("/api/orders").await.header("link"), Some(link));
    }
}
