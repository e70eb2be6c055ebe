//! `/api/dead-letters` on the admin port.

use serde_json::{Value, json};

use crate::support::*;

fn call(proxy: &Proxy, method: &str, rest: &str) -> Request {
    Request::new(proxy.address("admin"), method, &format!("/api/dead-letters{rest}"))
}

fn post(proxy: &Proxy, rest: &str, body: Value) -> Request {
    call(proxy, "POST", rest).header("content-type", "application/json").body(body.to_string())
}

#[tokio::test]
async fn entries_are_listed_in_pages_filtered_and_counted() {
    let (_api, proxy, ids) = backlog(5, "").await;
    let (mut listed, mut after) = (Vec::new(), String::new());
    for last in [false, false, true] {
        let page = call(&proxy, "GET", &format!("?limit=2{after}")).await.json();
        listed.extend(page["entries"].as_array().unwrap().iter().map(|entry| entry["id"].clone()));
        assert_eq!(page["next"].is_null(), last);
        after = format!("&after={}", page["next"]);
    }
    assert_eq!(listed, ids);
    let page = call(&proxy, "GET", "?state=pending&path=/3").await.json();
    assert_eq!(page["entries"][0]["id"], ids[3]);
    assert_eq!(call(&proxy, "GET", "/stats").await.json(), proxy.dlq("stats", 0).await);
}

#[tokio::test]
async fn one_entry_is_masked_unless_revealed() {
    let api = Upstream::start(status(422));
    let proxy = Proxy::start(&api, "").await;
    let id = proxy.post("/api/a").header("authorization", "Bearer t0ps3cret").await.dead_letter();
    let masked = call(&proxy, "GET", &format!("/{id}")).await;
    assert_eq!(masked.json(), proxy.entry(&id).await);
    assert!(!masked.text().contains("t0ps3cret"));
    assert!(call(&proxy, "GET", &format!("/{id}?reveal=true")).await.text().contains("t0ps3cret"));
}

#[tokio::test]
async fn mistakes_are_refused_and_change_nothing() {
    let (_api, proxy, ids) = backlog(1, "").await;
    let absent = "00000000-0000-7000-8000-000000000000";
    for (request, code) in [
        (call(&proxy, "GET", &format!("/{absent}")), 404..405),
        (post(&proxy, "/discard", json!({"filter": {"ids": [absent]}})), 404..405),
        (call(&proxy, "GET", "?state=lost"), 400..401),
        (post(&proxy, "/discard", json!({})), 400..401),
        (post(&proxy, "/discard", json!({"filter": {"ids": []}})), 400..401),
        (post(&proxy, "/discard", json!({"filter": {"method": "POST", "pth": "/9"}})), 400..423),
        (post(&proxy, "/replay", json!({"dryrun": true})), 400..423),
    ] {
        let answer = request.await;
        assert!(code.contains(&answer.status), "{answer:?}");
    }
    assert_eq!(proxy.ids("--state pending").await, ids);
}

#[tokio::test]
async fn entries_are_quarantined_discarded_and_purged() {
    let (_api, proxy, ids) = backlog(3, "").await;
    for (operation, body, changed) in [
        ("/quarantine", json!({"filter": {"ids": [ids[0]]}, "note": "odd"}), 1),
        ("/discard", json!({"filter": {"state": "pending"}}), 2),
        ("/purge", json!({"all": true}), 2),
    ] {
        assert_eq!(post(&proxy, operation, body).await.json()["changed"], changed, "{operation}");
    }
    assert_eq!(proxy.ids("--state all").await, ids[..1]);
    assert_eq!(proxy.state(&ids[0]).await, "quarantined");
}

#[tokio::test]
async fn a_body_is_corrected_and_the_replay_streams_its_events() {
    let (api, proxy, ids) = backlog(1, "").await;
    let fix = || call(&proxy, "PUT", &format!("/{}/body", ids[0])).body("a better order");
    assert_eq!(fix().await.status, 204);
    let options = json!({"headers": ["x-tag: again"], "responses": true});
    let events = json_lines(post(&proxy, "/replay", options).await.text());
    assert_has(events.last().unwrap(), json!({"event": "summary", "resolved": 1}));
    assert!(events.iter().any(|event| event["id"] == ids[0] && event["response"]["status"] == 200));
    assert_eq!(api.only_call().body, "a better order");
    assert_eq!(api.only_call().headers["x-tag"], "again");
    assert_eq!(fix().await.status, 409);
}

#[tokio::test]
async fn an_export_is_imported_by_a_proxy_with_the_same_key() {
    let (api, proxy, ids) = backlog(2, "").await;
    let key = proxy.path("spillway-data/key");
    let home = Home::with_api(&api, "").setting(&format!("store: {{key_file: {key:?}}}"));
    let other = home.start().await;
    let export = call(&proxy, "GET", "/export").await.body;
    assert_eq!(call(&other, "POST", "/import").body(export).await.json()["imported"], 2);
    assert_eq!(other.ids("").await, ids);
}
