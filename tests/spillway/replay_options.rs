//! The options of `dlq replay`, and how it ends.

use std::{collections::HashSet, fs};

use serde_json::json;
use tokio::time::Instant;

use crate::support::*;

const NO_BREAKER: &str = "retry: {max_retries: 0}\nbreaker: {enabled: false}";

/// A stopped proxy's folder, where `--fix` can find the usual commands.
async fn with_shell(proxy: Proxy) -> Home {
    proxy.stop().await.env("PATH", &std::env::var("PATH").unwrap())
}

#[tokio::test]
async fn a_dry_run_sends_nothing_and_changes_nothing() {
    let (api, proxy, ids) = backlog(2, "").await;
    let home = with_shell(proxy).await;
    let before = home.entry(&ids[0]).await;
    assert_has(&home.dlq("replay --dry-run", 0).await, json!({"would_send": 2, "resolved": 0}));
    let output = home.cli_with("dlq replay --dry-run --fix", &["tr a-z A-Z"]).await;
    assert!(ids.iter().all(|id| output.exits(0).stdout.contains(id)), "{output:?}");
    assert_eq!(home.entry(&ids[0]).await, before);
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_replay_is_no_faster_than_its_rate() {
    let (_api, proxy, _) = backlog(5, "").await;
    let start = Instant::now();
    assert_eq!(proxy.dlq("replay --rate 10/s", 0).await["resolved"], 5);
    assert!(start.elapsed() >= ms(400));
}

#[tokio::test]
async fn a_malformed_option_is_wrong_usage_and_sends_nothing() {
    let (api, proxy, _) = backlog(1, "").await;
    for option in ["--rate fast", "--rate 0/s", "--header no-colon"] {
        proxy.cli(&format!("dlq replay {option}")).await.exits(2);
    }
    assert_eq!(api.count(), 0);
}

fn only_the_fresh_token(call: &Call) -> Reply {
    let tokens: Vec<_> = call.headers.get_all("authorization").iter().collect();
    if tokens == ["Bearer fresh-token"] { ok() } else { status(401) }
}

#[tokio::test]
async fn an_old_token_stops_the_replay_early_and_a_header_replaces_it() {
    let api = Upstream::stopped(only_the_fresh_token);
    let proxy = Proxy::start(&api, NO_BREAKER).await;
    for n in 0..40 {
        proxy.post(&format!("/api/{n}")).header("authorization", "Bearer old").await;
    }
    api.listen();
    let summary = proxy.dlq("replay", 3).await;
    assert!(summary["stopped"].is_string() && api.count() < 20, "{summary}");
    assert_eq!(proxy.ids("--state pending").await.len(), 40);

    let fresh = ["Authorization: Bearer fresh-token"];
    let summary = proxy.cli_with("dlq replay --json --header", &fresh).await.exits(0).json();
    assert_eq!(summary["resolved"], 40);
    let id = &proxy.ids("--state resolved").await[0];
    assert!(!proxy.cli(&format!("dlq show {id} --reveal")).await.stdout.contains("fresh-token"));
}

#[tokio::test]
async fn a_fix_starts_from_the_original_body_and_keeps_it() {
    let (api, proxy, ids) = backlog(1, "").await;
    let home = with_shell(proxy).await;
    api.reset([status(422), ok()]);
    let replay = format!("dlq replay {} --fix", ids[0]);
    home.cli_with(&replay, &["cat; printf ' one'"]).await.exits(3);
    home.cli_with(&replay, &["cat; printf ' and two'"]).await.exits(0);

    assert_eq!(api.bodies(), ["order one", "order and two"]);
    let entry = home.entry(&ids[0]).await;
    assert_eq!(entry["body"], "order and two");
    assert_eq!(entry["original"]["body"], "order");
}

#[tokio::test]
async fn an_entry_whose_fix_fails_is_not_sent() {
    let (api, proxy, ids) = backlog(1, "").await;
    let output = proxy.cli_with("dlq replay --json --fix", &["printf half; exit 1"]).await;
    assert_has(&output.exits(3).json(), json!({"skipped": 1, "remaining": 1}));
    assert_has(&proxy.entry(&ids[0]).await, json!({"state": "pending", "body": "order"}));
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn responses_are_written_beside_the_earlier_failure() {
    let api = Upstream::start([status(503).body("down"), ok().body("the answer")]);
    let proxy = Proxy::start(&api, NO_BREAKER).await;
    let id = proxy.get("/api/report").await.dead_letter();
    proxy.dlq("replay --responses answers.jsonl", 0).await;

    let lines = json_lines(&fs::read_to_string(proxy.path("answers.jsonl")).unwrap());
    assert_eq!(lines.len(), 1);
    assert_has(&lines[0], json!({"id": id, "result": "resolved", "state": "resolved"}));
    assert_has(&lines[0]["response"], json!({"status": 200, "body": "the answer"}));
    assert_eq!(lines[0]["previous"]["status"], 503);
    assert_eq!(lines[0]["previous"]["response"]["body"], "down");
}

#[tokio::test]
async fn entries_go_to_a_changed_url_only_when_asked() {
    let (old, proxy, _) = backlog(2, "").await;
    let new = Upstream::start(ok());
    let home = proxy.stop().await.reconfigured(&old.url(), &new.url());
    let summary = home.dlq("replay", 3).await;
    assert_eq!(summary["skipped"], 2);
    assert!(summary["skipped_because"].to_string().contains("--to-new-url"), "{summary}");
    assert_eq!(new.count(), 0);
    home.dlq("replay --to-new-url", 0).await;
    assert_eq!((old.count(), new.count()), (0, 2));
}

async fn assert_resumes_after_interrupt(api: &Upstream, home: &Home) {
    api.reset(ok().after(ms(100)));
    let output = home.cli_interrupted("dlq replay --json --rate 2/s", api.called(2)).await;
    let summary = output.exits(3).json();
    assert!(summary["stopped"].is_string(), "{summary}");
    assert_eq!(summary["resolved"], api.count());

    home.dlq("replay", 0).await;
    assert_eq!(home.ids("--state resolved").await.len(), 20);
    assert_eq!((api.count(), api.targets().iter().collect::<HashSet<_>>().len()), (20, 20));
}

#[tokio::test]
async fn an_interrupted_replay_can_be_run_again_through_a_running_proxy() {
    let (api, proxy, _) = backlog(20, NO_BREAKER).await;
    assert_resumes_after_interrupt(&api, &proxy).await;
}

#[tokio::test]
async fn an_interrupted_replay_can_be_run_again_with_the_proxy_stopped() {
    let (api, proxy, _) = backlog(20, NO_BREAKER).await;
    assert_resumes_after_interrupt(&api, &proxy.stop().await).await;
}

#[tokio::test]
async fn a_replay_of_a_long_backlog_stops_early_while_the_api_is_down() {
    let (api, proxy, ids) = backlog(100, NO_BREAKER).await;
    api.reset(status(521));
    let summary = proxy.dlq("replay", 3).await;
    assert_has(&summary, json!({"resolved": 0, "remaining": 100}));
    assert!(summary["stopped"].is_string() && api.count() < 50, "{summary}");
    assert_eq!(proxy.ids("--state all").await, ids);
    assert_eq!(proxy.ids("--state pending").await, ids);
}

#[tokio::test]
async fn the_summary_says_what_still_fails_and_why() {
    let (api, proxy, _) = backlog(3, "").await;
    api.reset(|call: &Call| if call.target == "/1" { status(422) } else { ok() });
    let summary = proxy.dlq("replay", 3).await;
    assert_has(&summary, json!({"resolved": 2, "failed": 1, "remaining": 1, "stopped": null}));
    assert!(summary["failed_because"].to_string().contains("422"), "{summary}");
}
