//! Shipping to a folder. A real S3 server, and Redis, are in tests/services.

use serde_json::json;

use crate::support::*;

const KEY: &str = "0123456789abcdef0123456789abcdef";

fn shipping(api: &Upstream, settings: &str, ship: &str) -> Home {
    Home::with_api(api, settings)
        .file("key", KEY)
        .setting(&format!("store: {{key_file: key, ship: {ship}}}"))
}

#[tokio::test]
async fn what_is_shipped_is_delivered_once_from_elsewhere_and_never_from_here() {
    let api = Upstream::start(status(521));
    let proxy = shipping(&api, "retry: {max_retries: 0}", "{to: out, after: 0s}").start().await;
    let body = noise(3 << 20);
    let id = proxy.post("/api/orders").body(body.clone()).await.dead_letter();
    proxy.reaches(&id, "shipped").await;
    api.reset(ok());
    assert_has(&proxy.dlq(&format!("replay {id}"), 0).await, json!({"resolved": 0}));

    let elsewhere = Home::with_api(&api, "").file("key", KEY).setting("store: {key_file: key}");
    let import = format!("import {}", proxy.path("out").display());
    assert_has(&elsewhere.dlq(&import, 0).await, json!({"imported": 1}));
    assert_has(&elsewhere.dlq(&import, 0).await, json!({"imported": 0, "already_here": 1}));
    elsewhere.dlq("replay", 0).await;
    assert_eq!(api.only_call().body, body);
}

#[tokio::test]
async fn accepted_writes_stay_here_until_the_stop() {
    let api = Upstream::start([status(521), status(422)]);
    let settings =
        "dead_letter: {respond: accepted}\nretry: {max_retries: 0, base_delay: 1m, jitter: none}";
    let proxy = shipping(&api, settings, "{to: out, after: 0s}").start().await;
    let scheduled = proxy.post("/api/a").await.dead_letter();
    api.reset(hang_up());
    proxy.reaches(&proxy.post("/api/b").await.dead_letter(), "shipped").await;
    assert_eq!(proxy.state(&scheduled).await, "scheduled");
    assert_eq!(proxy.stop().await.state(&scheduled).await, "shipped");
}

#[tokio::test]
async fn shipping_needs_a_key_that_outlives_the_disk() {
    let home = Home::with_url("http://127.0.0.1:9", "").setting("store: {ship: {to: out}}");
    home.cli("check").await.exits(2).says("store.key_file");
}
