//! Reloading the configuration while serving.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::support::*;

const APPLIED: &str = "spillway_config_reloads_total result=applied";

fn edit(proxy: &Proxy, from: &str, to: &str) {
    let text = fs::read_to_string(proxy.path("spillway.yaml")).unwrap();
    assert!(text.contains(from));
    fs::write(proxy.path("next.yaml"), text.replace(from, to)).unwrap();
    fs::rename(proxy.path("next.yaml"), proxy.path("spillway.yaml")).unwrap();
}

#[tokio::test]
async fn a_changed_file_takes_effect_and_an_open_breaker_stays_open() {
    let api = Upstream::start(status(500));
    let settings = "retry: {max_retries: 0}\nbreaker: {consecutive_failures: 2, cooldown: 1h}";
    let proxy = Proxy::start(&api, settings).await;
    proxy.get("/api/a").await;
    edit(&proxy, "max_retries: 0", "max_retries: 2");
    proxy.metric_reaches(APPLIED, 1).await;
    assert_eq!(proxy.get("/api/b").await.reason(), Some("breaker-open"));
    edit(&proxy, "consecutive_failures: 2", "enabled: false");
    proxy.metric_reaches(APPLIED, 2).await;
    assert_eq!(proxy.get("/api/c").await.attempts(), 3);
}

#[tokio::test]
async fn a_route_keeps_its_own_open_breaker_and_shares_the_upstreams_once_it_sets_none() {
    let api = Upstream::start([status(500), ok()]);
    let own = ", breaker: {consecutive_failures: 1, cooldown: 1h}";
    let settings = format!("retry: {{max_retries: 0}}\nroutes: [{{path: /reports{own}}}]");
    let proxy = Proxy::start(&api, &settings).await;
    proxy.get("/api/reports").await;
    edit(&proxy, "max_retries: 0", "max_retries: 1");
    proxy.metric_reaches(APPLIED, 1).await;
    assert_eq!(proxy.get("/api/reports").await.reason(), Some("breaker-open"));
    assert_eq!(proxy.get("/api/orders").await.status, 200);
    edit(&proxy, own, "");
    proxy.metric_reaches(APPLIED, 2).await;
    assert_eq!(proxy.get("/api/reports").await.status, 200);
}

#[tokio::test]
async fn a_config_maps_swap_of_symlinks_is_followed() {
    let (old, new) = (Upstream::start(ok()), Upstream::start(status(201)));
    let home = Home::with_api(&old, "");
    let text = fs::read_to_string(home.path("spillway.yaml")).unwrap();
    let home =
        home.file("one/c.yaml", &text).file("two/c.yaml", &text.replace(&old.url(), &new.url()));
    fs::remove_file(home.path("spillway.yaml")).unwrap();
    symlink("one", home.path("..data")).unwrap();
    symlink("..data/c.yaml", home.path("spillway.yaml")).unwrap();
    let proxy = home.start().await;
    symlink("two", proxy.path("..next")).unwrap();
    fs::rename(proxy.path("..next"), proxy.path("..data")).unwrap();
    eventually("the new upstream", async || proxy.get("/api/x").await.status == 201).await;
}

#[tokio::test]
async fn a_bad_file_or_one_that_needs_a_restart_changes_nothing_and_says_so() {
    let changes = [
        ("upstreams:", "upstraems:", "upstraems"),
        ("upstreams:", "store: {dir: b}\nupstreams:", "needs a restart"),
    ];
    for (from, to, complaint) in changes {
        let api = Upstream::start(status(500));
        let proxy = Proxy::start(&api, "retry: {max_retries: 1}").await;
        edit(&proxy, from, to);
        edit(&proxy, "max_retries: 1", "max_retries: 0");
        proxy.metric_reaches("spillway_config_last_reload_successful", 0).await;
        assert!(
            proxy
                .log()
                .iter()
                .any(|line| line["error"].as_str().is_some_and(|error| error.contains(complaint)))
        );
        assert_eq!(proxy.get("/api/x").await.attempts(), 2);
        edit(&proxy, to, from);
        proxy.metric_reaches("spillway_config_last_reload_successful", 1).await;
    }
}

#[tokio::test]
async fn a_hundred_reloads_under_load_fail_no_request() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "limit: {concurrency: 4}").await;
    let done = Latch::default();
    let load = (0..8).map(async |_| {
        while !done.is_released() {
            assert_eq!(proxy.post("/api/x").body("order").await.status, 200);
        }
    });
    let reloads = async {
        for count in 1..=100 {
            proxy.signal(Signal::HUP);
            proxy.metric_reaches(APPLIED, count).await;
        }
        done.release();
    };
    tokio::join!(futures_util::future::join_all(load), reloads);
    assert_eq!(proxy.metric("spillway_requests_total").await, Some(api.count() as f64));
}
