//! Routes: which one a request takes, and what it has of its own.

use crate::support::*;

fn failing_under_bad() -> Upstream {
    Upstream::start(|call: &Call| status(if call.target.contains("/bad") { 500 } else { 200 }))
}

#[tokio::test]
async fn the_first_route_to_match_the_path_and_method_wins() {
    let api = Upstream::start(status(500));
    let settings = "retry: {max_retries: 2}
        routes: [{path: /search, methods: [post], retry: {idempotent: true}}, \
                 {path: /s*, retry: {max_retries: 1}}]";
    let proxy = Home::with_url(&format!("{}/base", api.url()), settings).start().await;
    for (method, target, attempts) in [
        ("POST", "/api/search?q=1", 3),
        ("GET", "/api/search", 2),
        ("GET", "/api/stock/7", 2),
        ("POST", "/api/search/save", 1),
        ("GET", "/api/orders", 3),
    ] {
        assert_eq!(proxy.request(method, target).await.attempts(), attempts, "{method} {target}");
    }
}

#[tokio::test]
async fn a_route_has_its_own_largest_body() {
    let api = Upstream::start(ok());
    let proxy =
        Proxy::start(&api, "max_body: 1KiB\nroutes: [{path: /files, max_body: 1MiB}]").await;
    assert_eq!(proxy.put("/api/files").body(noise(2000)).await.status, 200);
    assert_eq!(proxy.put("/api/orders").body(noise(2000)).await.status, 413);
}

#[tokio::test]
async fn a_route_that_sets_a_breaker_opens_it_alone() {
    let api = failing_under_bad();
    let settings = "retry: {max_retries: 0}
        routes: [{path: /reports/*, breaker: {consecutive_failures: 1, cooldown: 1m, hold: 0s}}]";
    let proxy = Proxy::start(&api, settings).await;
    proxy.get("/api/reports/bad").await;
    assert_eq!(proxy.get("/api/reports/good").await.reason(), Some("breaker-open"));
    assert_eq!(proxy.get("/api/orders").await.status, 200);
}

#[tokio::test]
async fn a_route_that_sets_no_breaker_shares_the_upstreams() {
    let api = failing_under_bad();
    let settings = "breaker: {consecutive_failures: 1, cooldown: 1m, hold: 0s}
        routes: [{path: /reports/*, retry: {max_retries: 0}}]";
    let proxy = Proxy::start(&api, settings).await;
    proxy.get("/api/reports/bad").await;
    assert_eq!(proxy.get("/api/orders").await.reason(), Some("breaker-open"));
}

#[tokio::test]
async fn a_route_that_sets_a_budget_spends_it_alone() {
    let api = failing_under_bad();
    let settings = "routes: [{path: /reports/*, budget: {burst: 1, ratio: 0, min_per_second: 0}}]";
    let proxy = Proxy::start(&api, settings).await;
    for (target, attempts) in [("/api/reports/bad", 2), ("/api/bad", 4), ("/api/reports/bad", 1)] {
        assert_eq!(proxy.get(target).await.attempts(), attempts, "{target}");
    }
}

#[tokio::test]
async fn a_hint_holds_the_routes_that_set_no_limit() {
    let api = Upstream::start([throttle("50"), ok()]);
    let settings = "retry: {deadline: 5s}
        routes: [{path: /own, limit: {adaptive: true}}, {path: /shared, retry: {max_retries: 1}}]";
    let proxy = Proxy::start(&api, settings).await;
    proxy.get("/api/orders").await;
    assert_eq!(proxy.get("/api/own").await.status, 200);
    assert_eq!(proxy.get("/api/shared").await.attempts(), 0);
}

#[tokio::test]
async fn a_routes_rate_limits_it_alone() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "routes: [{path: /search, limit: {rate: 1/h}}]").await;
    for (target, status) in [("/api/search", 200), ("/api/search", 429), ("/api/orders", 200)] {
        assert_eq!(proxy.get(target).await.status, status, "{target}");
    }
}

#[tokio::test]
async fn a_replay_is_judged_by_its_routes_rules() {
    let api = Upstream::stopped(ok().json(serde_json::json!({"ok": false})));
    let settings = "routes: [{path: /orders, rules: [{json: {/ok: false}, then: reject}]}]";
    let proxy = Proxy::start(&api, settings).await;
    let id = proxy.post("/api/orders").body("order").await.dead_letter();
    api.listen();
    proxy.dlq("replay", 3).await;
    assert_eq!(proxy.state(&id).await, "review");
}

#[tokio::test]
async fn a_route_that_cannot_work_is_refused() {
    for (route, word) in [
        ("{path: /x, retyr: {}}", "did you mean `retry`"),
        ("{path: /x, timeouts: {response: 0s}}", "timeouts.response"),
    ] {
        let home = Home::with_url("http://127.0.0.1:9", &format!("routes: [{route}]"));
        home.cli("check").await.exits(2).says("routes").says(word);
    }
}
