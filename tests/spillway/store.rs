//! The store's space, its key, and damage to it.

use std::fs;

use serde_json::json;

use crate::support::*;

const DATABASE: &str = "spillway-data/dead-letters.db";

fn size_on_disk(home: &Home) -> u64 {
    let files = fs::read_dir(home.path("spillway-data")).unwrap();
    files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

/// A stopped proxy's folder, with `count` rejected writes of `size` bytes each.
async fn filled(api: &Upstream, count: usize, size: usize) -> Home {
    api.reset(status(422));
    let proxy = Proxy::start(api, "").await;
    for n in 0..count {
        proxy.post(&format!("/api/{n}")).body(noise(size)).await.dead_letter();
    }
    proxy.stop().await
}

#[tokio::test]
async fn purge_gives_space_back() {
    let api = Upstream::start(ok());
    let proxy = filled(&api, 8, 1 << 20).await.start().await;
    assert!(size_on_disk(&proxy) > 8 << 20);
    proxy.dlq("discard --all", 0).await;
    proxy.dlq("purge", 0).await;
    eventually("the files to shrink", async || size_on_disk(&proxy) < 2 << 20).await;
}

#[tokio::test]
async fn closed_entries_are_erased_after_keep_closed_and_open_ones_never() {
    let api = Upstream::start(status(422));
    let proxy = Home::with_api(&api, "").setting("store: {keep_closed: 100ms}").start().await;
    let open = [proxy.post("/api/open").await.dead_letter()];
    proxy.post("/api/closed").await;
    proxy.dlq("discard --path /closed", 0).await;
    eventually("retention", async || proxy.ids("--state all").await == open).await;
}

#[tokio::test]
async fn a_full_store_drops_closed_entries_then_the_oldest_reads_and_never_a_write() {
    let api = Upstream::start(status(521));
    let home = Home::with_api(&api, "retry: {max_retries: 0}\nbreaker: {enabled: false}");
    let proxy = home.setting("store: {max_size: 4MiB}").start().await;
    let send = |method, name: &str| proxy.request(method, &format!("/api/{name}"));
    let mut writes = vec![send("POST", "first").await.dead_letter()];
    let old_read = send("GET", "old").body(noise(500_000)).await.dead_letter();
    let new_read = send("GET", "new").body(noise(500_000)).await.dead_letter();
    let closed = send("POST", "closed").body(noise(500_000)).await.dead_letter();
    proxy.dlq(&format!("discard {closed}"), 0).await;

    let mut seen = Vec::new();
    for n in 0..30 {
        let answer = send("POST", &n.to_string()).body(noise(200_000)).await;
        if answer.header("spillway-store-error").is_some() {
            break;
        }
        writes.push(answer.dead_letter());
        let ids = proxy.ids("--state all").await;
        seen.push([&closed, &old_read, &new_read].map(|id| ids.contains(id)));
    }
    assert!(seen.iter().all(|kept| kept.is_sorted()), "{seen:?}");
    assert!(seen.contains(&[false, true, true]), "{seen:?}");
    assert_eq!(proxy.ids("--state all").await, writes);
}

#[tokio::test]
async fn a_wrong_or_missing_key_is_a_refusal_to_start_and_harms_nothing() {
    let api = Upstream::start(ok());
    let home = filled(&api, 1, 10).await;
    let path = home.path("spillway-data/key");
    let key = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let missing = home.cli("run").await;
    assert!(!path.exists(), "a new key was made for an old store");
    fs::write(&path, "0123456789abcdef".repeat(4)).unwrap();
    for refusal in [missing, home.cli("run").await] {
        assert_ne!(refusal.says("key").code, Some(0));
    }

    fs::write(&path, key).unwrap();
    api.reset(ok());
    assert_eq!(home.dlq("replay --state review", 0).await["resolved"], 1);
}

#[tokio::test]
async fn a_damaged_database_is_a_clear_error_and_is_left_as_it_is() {
    let api = Upstream::start(ok());
    let home = filled(&api, 3, 10).await;
    let mut bytes = fs::read(home.path(DATABASE)).unwrap();
    bytes[..4096].copy_from_slice(&noise(4096));
    fs::write(home.path(DATABASE), &bytes).unwrap();
    for command in ["run", "dlq list", "dlq discard --all"] {
        home.cli(command).await.exits(1).says("damaged");
        assert!(fs::read(home.path(DATABASE)).unwrap() == bytes, "{command} changed the file");
    }
}

#[tokio::test]
async fn salvage_saves_what_can_still_be_read() {
    let api = Upstream::start(ok());
    let home = filled(&api, 100, 20_000).await;
    let mut bytes = fs::read(home.path(DATABASE)).unwrap();
    let middle = (bytes.len() / 2).next_multiple_of(4096);
    bytes[middle..][..32_768].copy_from_slice(&noise(32_768));
    fs::write(home.path(DATABASE), &bytes).unwrap();

    home.cli("dlq export --salvage --output saved.jsonl").await.says("could not be read");
    assert!(fs::read(home.path(DATABASE)).unwrap() == bytes);

    fs::rename(home.path("spillway-data"), home.path("damaged")).unwrap();
    let imported = home.dlq("import saved.jsonl --key-file damaged/key", 0).await;
    let saved = imported["imported"].as_u64().unwrap();
    assert!((25..100).contains(&saved), "{imported}");
    api.reset(ok());
    assert_eq!(home.dlq("replay --state review", 0).await["resolved"], saved);
    assert!(api.bodies().iter().all(|body| *body == noise(20_000)));
}

#[tokio::test]
async fn a_small_body_that_was_spooled_for_want_of_memory_survives_a_restart() {
    let api = Upstream::start(status(422));
    let proxy = Proxy::start(&api, "").await;
    let unfinished = format!(
        "POST /api/x HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2000000\r\n\r\n{}",
        "x".repeat(1 << 20)
    );
    let mut uploads = Vec::new();
    for _ in 0..256 {
        uploads.push(Wire::open(proxy.address("data"), &unfinished).await);
    }
    eventually("memory to fill", async || proxy.peak_memory() > 256 << 20).await;
    let id = proxy.post("/api/orders").body("seven").await.dead_letter();
    let proxy = proxy.kill().await.start().await;
    assert_eq!(proxy.entry(&id).await["body"], "seven");
}

#[tokio::test]
async fn after_a_clean_exit_the_database_is_whole_without_its_log() {
    let api = Upstream::start(ok());
    let home = filled(&api, 3, 1 << 19).await;
    api.reset(ok());
    let export = home.cli("dlq export").await;
    let home = home.file("saved.jsonl", &export.exits(0).stdout);
    let states_without_log = async || {
        let copy = Home::with_api(&api, "").file("spillway-data/key", "");
        for file in [DATABASE, "spillway-data/key"] {
            fs::copy(home.path(file), copy.path(file)).unwrap();
        }
        copy.dlq("stats", 0).await["by_state"].take()
    };
    assert_eq!(states_without_log().await, json!({"review": 3}));

    for command in ["discard --all", "purge", "import saved.jsonl", "replay --state review"] {
        home.dlq(command, 0).await;
        assert_eq!(states_without_log().await, home.dlq("stats", 0).await["by_state"], "{command}");
    }
}
