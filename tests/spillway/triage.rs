//! `dlq stats`, `discard`, `quarantine` and `purge`.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn stats_count_open_entries_by_upstream_state_category_and_age() {
    let (api, other) = (Upstream::start(status(422)), Upstream::stopped(ok()));
    let proxy = Home::with_api(&api, "").upstream("other", &other.url(), "").start().await;
    for target in ["/api/a", "/api/b", "/other/a"] {
        proxy.post(target).body("order").await;
    }
    let closed = proxy.post("/api/closed").await.dead_letter();
    proxy.dlq(&format!("discard {closed}"), 0).await;

    let stats = proxy.dlq("stats", 0).await;
    assert_eq!(stats["count"], 3);
    assert!(stats["bytes"].as_u64().unwrap() >= 15);
    assert_has(&stats["by_state"], json!({"review": 2, "pending": 1}));
    assert_has(&stats["by_category"], json!({"validation": 2, "network": 1}));
    assert_eq!(stats["by_age"]["under-an-hour"], 3);
    assert_eq!(stats["by_upstream"]["api"]["count"], 2);
    assert_eq!(stats["by_upstream"]["other"]["by_state"]["pending"], 1);
    assert!(stats["by_upstream"]["api"]["oldest"].is_string());

    let home = proxy.stop().await;
    for (filters, count) in [("--upstream other", 1), ("--path /a", 2), ("--state all", 4)] {
        assert_eq!(home.dlq(&format!("stats {filters}"), 0).await["count"], count, "{filters}");
    }
    assert!(home.cli("dlq stats").await.exits(0).stdout.contains("other"));
}

#[tokio::test]
async fn discard_needs_ids_a_filter_or_all() {
    let (_api, proxy, ids) = backlog(2, "").await;
    proxy.cli("dlq discard").await.exits(2).says("--all");
    assert_eq!(proxy.ids("").await, ids);
    assert_eq!(proxy.dlq("discard --all", 0).await["changed"], 2);
    assert_eq!(proxy.ids("--state discarded").await, ids);
}

#[tokio::test]
async fn a_discarded_entry_keeps_the_note_and_is_never_sent() {
    let (api, proxy, ids) = backlog(2, "").await;
    let home = proxy.stop().await;
    let discard = format!("discard {} --note test-data", ids[0]);
    assert_has(&home.dlq(&discard, 0).await, json!({"changed": 1, "skipped": 0}));
    assert_has(&home.dlq(&discard, 0).await, json!({"changed": 0, "skipped": 1}));
    assert!(home.entry(&ids[0]).await["changes"].to_string().contains("test-data"));
    home.cli(&format!("dlq replay {} {}", ids[0], ids[1])).await;
    assert_eq!(api.targets(), ["/1"]);
}

#[tokio::test]
async fn a_quarantined_entry_stays_open_and_is_sent_only_when_asked_for() {
    let (api, proxy, ids) = backlog(2, "").await;
    assert_eq!(proxy.dlq("quarantine --path /0", 0).await["changed"], 1);
    proxy.dlq("replay", 0).await;
    assert_eq!(proxy.ids("").await, ids[..1]);
    proxy.dlq("replay --state quarantined", 0).await;
    assert_eq!(api.targets(), ["/1", "/0"]);
}

#[tokio::test]
async fn an_entry_that_is_being_resent_is_not_discarded() {
    let (api, proxy, ids) = backlog(1, "").await;
    let answer = Latch::default();
    api.reset(ok().until(&answer));
    tokio::join!(proxy.dlq("replay", 0), async {
        api.called(1).await;
        assert_has(&proxy.dlq("discard --all", 0).await, json!({"changed": 0, "skipped": 1}));
        answer.release();
    });
    assert_eq!(proxy.state(&ids[0]).await, "resolved");
}

#[tokio::test]
async fn purge_erases_closed_entries_only() {
    let (_api, proxy, ids) = backlog(3, "").await;
    proxy.dlq("discard --path /0", 0).await;
    proxy.dlq("replay --path /1", 0).await;
    assert_eq!(proxy.dlq(&format!("purge {}", ids[2]), 0).await["changed"], 0);
    assert_eq!(proxy.dlq("purge", 0).await["changed"], 2);
    assert_eq!(proxy.ids("--state all").await, ids[2..]);
}
