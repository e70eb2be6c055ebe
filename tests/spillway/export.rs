//! `dlq export` and `import`: moving entries between stores.

use std::fs;

use serde_json::json;

use crate::support::*;

/// A new folder for the same API, with the export of `from` in `moved.jsonl` and its key in `key`.
async fn elsewhere(api: &Upstream, from: &Home) -> Home {
    let export = from.cli("dlq export").await;
    let home = Home::with_api(api, "").file("moved.jsonl", &export.exits(0).stdout);
    fs::copy(from.path("spillway-data/key"), home.path("key")).unwrap();
    home
}

const IMPORT: &str = "import moved.jsonl --key-file key";

#[tokio::test]
async fn an_export_has_each_open_entry_as_shown_and_its_sealed_original() {
    let (_api, proxy, ids) = backlog(3, "").await;
    proxy.dlq("discard --path /2", 0).await;
    let lines = proxy.cli("dlq export").await.exits(0).json_lines();
    assert_eq!(lines.len(), 2);
    for (line, id) in lines.iter().zip(&ids) {
        assert_has(line, proxy.entry(id).await);
        assert!(!line["sealed"].is_null());
    }
    proxy.cli("dlq export --state all --output all.jsonl").await.exits(0);
    assert_eq!(fs::read_to_string(proxy.path("all.jsonl")).unwrap().lines().count(), 3);
}

#[tokio::test]
async fn an_imported_entry_replays_as_the_very_same_request_whatever_its_size() {
    for size in [0, 1000, 256 << 10, 3 << 20] {
        let api = Upstream::start([status(521), ok()]);
        let proxy = Proxy::start(&api, "retry: {max_retries: 0}").await;
        let request = proxy.post("/api/a?token=t0ps3cret").header("authorization", "Bearer t");
        let id = request.body(noise(size)).await.dead_letter();

        let home = elsewhere(&api, &proxy).await;
        assert_eq!(home.dlq(IMPORT, 0).await["imported"], 1);
        assert_eq!(home.ids("").await, [id]);
        home.dlq("replay", 0).await;
        let calls = api.calls();
        assert_eq!((&calls[1].target, &calls[1].headers), (&calls[0].target, &calls[0].headers));
        assert!(calls[1].body == noise(size), "{size} bytes");
    }
}

#[tokio::test]
async fn importing_twice_changes_nothing_even_after_a_purge() {
    let (api, proxy, _) = backlog(2, "").await;
    let other = elsewhere(&api, &proxy).await.start().await;
    assert_has(&other.dlq(IMPORT, 0).await, json!({"imported": 2, "already_here": 0}));
    for step in ["stats", "replay", "purge"] {
        other.dlq(step, 0).await;
        let before = other.entries("--state all").await;
        assert_has(&other.dlq(IMPORT, 0).await, json!({"imported": 0, "already_here": 2}));
        assert_eq!(other.entries("--state all").await, before, "after {step}");
    }
    assert_eq!(api.count(), 2);
}

#[tokio::test]
async fn nothing_imported_is_sent_by_itself() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, "dead_letter: {respond: accepted}").await;
    let id = proxy.post("/api/a").await.receipt();
    let home = elsewhere(&api, &proxy.stop().await).await;
    home.cli_reading("dlq import - --key-file key", "moved.jsonl").await.exits(0);
    assert_eq!(home.state(&id).await, "pending");
}

#[tokio::test]
async fn an_export_from_another_store_needs_that_stores_key() {
    let (api, proxy, _) = backlog(1, "").await;
    let home = elsewhere(&api, &proxy).await;
    let result = home.dlq("import moved.jsonl", 1).await;
    assert_has(&result, json!({"imported": 0, "failed": 1}));
    assert!(result["errors"].to_string().contains("key"), "{result}");
    assert!(home.ids("--state all").await.is_empty());
}

#[tokio::test]
async fn a_bad_line_does_not_block_the_rest() {
    let (api, proxy, ids) = backlog(3, "").await;
    let home = elsewhere(&api, &proxy).await;
    let text = fs::read_to_string(home.path("moved.jsonl")).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let cut = &lines[1][..lines[1].len() / 2];
    let home = home.file("moved.jsonl", &[lines[0], cut, "{}", lines[2]].join("\n"));
    assert_has(&home.dlq(IMPORT, 1).await, json!({"imported": 2, "failed": 2}));
    assert_eq!(home.ids("").await, [ids[0].as_str(), &ids[2]]);
}

#[tokio::test]
async fn a_large_body_with_a_piece_missing_is_not_imported() {
    let api = Upstream::start(status(422));
    let proxy = Proxy::start(&api, "").await;
    proxy.post("/api/a").body(noise(3 << 20)).await;
    let home = elsewhere(&api, &proxy).await;
    let text = fs::read_to_string(home.path("moved.jsonl")).unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    assert!(lines.remove(1).contains("chunk_of"));
    let home = home.file("moved.jsonl", &lines.join("\n"));
    assert_eq!(home.dlq(IMPORT, 1).await["imported"], 0);
    assert!(home.ids("--state all").await.is_empty());
}
