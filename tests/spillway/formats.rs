//! Stores that earlier releases wrote. A fixture is never made again: every release must open it.

use std::{fs, io};

use flate2::read::GzDecoder;

use crate::support::*;

/// Replays what each fixture holds: a POST, two PUTs of one target, and a quarantined write.
async fn opens_whole(fixture: &[u8]) -> Home {
    let api = Upstream::start(ok());
    let home = Home::with_api(&api, "")
        .file("key", "a-key-for-tests-and-for-nothing-else")
        .setting("store: {dir: ., key_file: key}");
    let mut database = fs::File::create(home.path("dead-letters.db")).unwrap();
    io::copy(&mut GzDecoder::new(fixture), &mut database).unwrap();

    assert_eq!(home.ids("--run-id first").await.len(), 4);
    home.dlq("replay --to-new-url", 0).await;
    let calls = api.calls();
    assert_eq!(calls.iter().map(|call| &call.body).collect::<Vec<_>>(), ["seven", "old", "new"]);
    assert_eq!(calls[0].headers["authorization"], "Bearer kept");
    assert_eq!(home.ids("--state quarantined").await.len(), 1);
    home
}

#[tokio::test]
async fn a_store_of_format_1_opens_whole() {
    opens_whole(include_bytes!("fixtures/format-1.db.gz")).await;
}

#[tokio::test]
async fn a_store_of_format_2_opens_whole() {
    let home = opens_whole(include_bytes!("fixtures/format-2.db.gz")).await;

    let entry = home.entry(&home.ids("--state discarded").await[0]).await;
    let two_chunks = "x".repeat(256 << 10) + "end";
    assert_eq!(entry["body"], two_chunks);
    assert_eq!(entry["response"]["body"], "too large");
    assert_eq!(entry["changes"][1]["note"], "by an operator: not wanted");
}
