//! Schemas, warnings and drift, and the way into and out of quarantine.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::support::*;

const SCHEMA: &str = "{required: [amount], properties: {amount: {type: number, minimum: 0}}}";
const GOOD: &str = r#"{"amount": 5}"#;
const BAD: &str = r#"{"amount": -5}"#;

fn checking(api: &Upstream, more: &str) -> Home {
    Home::with_api(api, &format!("validate: {{schema: {SCHEMA}, {more}}}"))
}

async fn strict() -> (Upstream, Proxy) {
    let api = Upstream::start(ok());
    let proxy = checking(&api, "").start().await;
    (api, proxy)
}

fn alerting(home: Home, hook: &Upstream) -> Home {
    home.setting(&format!("alerts: {{channels: {{ops: {{webhook: '{}'}}}}}}", hook.url()))
}

fn alerts(hook: &Upstream) -> Vec<Value> {
    hook.bodies().iter().map(|body| serde_json::from_slice(body).unwrap()).collect()
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The message of a 422, after checking that the request was quarantined unsent.
#[track_caller]
fn objection(answer: &Answer) -> String {
    assert_eq!((answer.status, answer.reason(), answer.attempts()), (422, Some("quarantined"), 0));
    answer.error_message()
}

#[tokio::test]
async fn a_valid_body_passes_byte_for_byte() {
    let (api, proxy) = strict().await;
    let body = "{ \"z\":\"\\u00e9\",\r\n\t\"amount\" : 1.500e2 }\n";
    assert_eq!(proxy.post("/api/x").body(body).await.status, 200);
    assert_eq!(api.only_call().body, body);
    assert!(proxy.entries("").await.is_empty());
}

#[tokio::test]
async fn an_invalid_body_is_stored_unsent_with_each_path_and_no_value() {
    let api = Upstream::start(ok());
    let settings =
        "validate: {schema: {required: [id], properties: {rows: {items: {type: number}}}}}";
    let proxy = Proxy::start(&api, settings).await;
    let body = r#"{"rows": [1, "planted", 3, null]}"#;
    let answer = proxy.post("/api/x").header("content-type", "text/plain").body(body).await;
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_has(&entry, json!({"state": "quarantined", "category": "validation", "attempts": 0}));
    for text in [objection(&answer).as_str(), entry["error"].as_str().unwrap()] {
        assert!(["/id: ", "/rows/1: ", "/rows/3: "].iter().all(|at| text.contains(at)), "{text}");
        assert!(!text.contains("planted"), "{text}");
    }
    proxy.metric_reaches("spillway_validation_total upstream=api result=quarantined", 1).await;
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_body_that_does_not_parse_is_a_serialization_error() {
    let (api, proxy) = strict().await;
    let bodies: [&'static [u8]; 4] = [b"{\"amount\": 5", b"{\"amount\": 5} x", b"\xff\xfe", b""];
    for body in bodies {
        let answer =
            proxy.post("/api/x").header("content-type", "application/json").body(body).await;
        objection(&answer);
        assert_eq!(proxy.entry(&answer.dead_letter()).await["category"], "serialization");
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn reads_empty_writes_and_other_routes_are_not_checked() {
    let api = Upstream::start(ok());
    let settings = format!("routes: [{{path: /checked, validate: {{schema: {SCHEMA}}}}}]");
    let proxy = Proxy::start(&api, &settings).await;
    assert_eq!(proxy.get("/api/checked").body(BAD).await.status, 200);
    assert_eq!(proxy.post("/api/checked").await.status, 200);
    assert_eq!(proxy.post("/api/other").body(BAD).await.status, 200);
    objection(&proxy.post("/api/checked").body(BAD).await);
}

#[tokio::test]
async fn an_accepted_write_gets_a_receipt_that_says_quarantined() {
    let (api, proxy) = strict().await;
    let answer = proxy.post("/api/x").header("prefer", "respond-async").body(BAD).await;
    assert_has(&answer.json(), json!({"state": "quarantined", "reason": "quarantined"}));
    assert_eq!(proxy.state(&answer.receipt()).await, "quarantined");
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_batch_stands_or_falls_whole_and_the_error_names_the_line() {
    let (api, proxy) = strict().await;
    let batch = |body: String| {
        proxy.post("/api/x").header("content-type", "application/x-ndjson").body(body)
    };
    let invalid = objection(&batch(format!("{GOOD}\n\n{BAD}\n")).await);
    assert!(invalid.contains("line 3: /amount: "), "{invalid}");
    assert!(objection(&batch(format!("{GOOD}\n{{\n")).await).contains("line 2: "));
    let valid = format!("{GOOD}\r\n{GOOD}\r\n");
    assert_eq!(batch(valid.clone()).await.status, 200);
    assert_eq!(api.only_call().body, valid);
}

#[tokio::test]
async fn a_compressed_body_is_checked_and_passes_as_it_came() {
    let (api, proxy) = strict().await;
    let send = |body: Vec<u8>| proxy.post("/api/x").header("content-encoding", "gzip").body(body);
    assert!(objection(&send(gzip(BAD)).await).contains("/amount: "));
    objection(&send(GOOD.into()).await);
    assert_eq!(send(gzip(GOOD)).await.status, 200);
    assert_eq!(api.only_call().body, gzip(GOOD));
}

#[tokio::test]
async fn a_body_too_large_to_check_is_quarantined_however_well_it_compresses() {
    let api = Upstream::start(ok());
    let proxy = checking(&api, "max_size: 1KiB").start().await;
    let large = format!("{GOOD}{}", " ".repeat(50_000));
    let packed = proxy.post("/api/x").header("content-encoding", "gzip").body(gzip(&large));
    for request in [packed, proxy.post("/api/x").body(large)] {
        assert!(objection(&request.await).contains("too large"));
    }
    assert_eq!(api.count(), 0);
}

#[tokio::test]
async fn a_schema_may_be_a_json_or_yaml_file() {
    for schema in ["s.json", "{file: s.json}", "s.yaml"] {
        let api = Upstream::start(ok());
        let home = Home::with_api(&api, &format!("validate: {{schema: {schema}}}"))
            .file("s.json", r#"{"properties": {"amount": {"minimum": 0}}}"#)
            .file("s.yaml", SCHEMA);
        let proxy = home.start().await;
        objection(&proxy.post("/api/x").body(BAD).await);
        assert_eq!(proxy.post("/api/x").body(GOOD).await.status, 200);
    }
}

#[tokio::test]
async fn a_missing_wrong_or_remote_schema_is_a_configuration_error_and_nothing_is_fetched() {
    let host = Upstream::start(ok().json(json!({})));
    let remote = format!("{{$ref: '{}/s.json'}}", host.url());
    for schema in ["missing.json", "{type: whole}", remote.as_str()] {
        let home = Home::with_api(&host, &format!("validate: {{schema: {schema}}}"));
        home.cli("check").await.exits(2).says("validate.schema");
    }
    assert_eq!(host.count(), 0);
}

#[tokio::test]
async fn a_body_that_fails_warn_is_sent_counted_and_alerted() {
    let (api, hook) = (Upstream::start(ok()), Upstream::start(ok()));
    let home = checking(&api, "warn: {properties: {amount: {maximum: 1}}}");
    let proxy = alerting(home, &hook).start().await;
    assert_eq!(proxy.post("/api/x").body(GOOD).await.status, 200);
    assert_eq!(api.only_call().body, GOOD);
    proxy.metric_reaches("spillway_validation_total result=warned", 1).await;
    hook.called(1).await;
    assert_has(&alerts(&hook)[0], json!({"rule": "validation_warning", "severity": "warning"}));
}

#[tokio::test]
async fn a_new_field_is_passed_on_and_reported_once_across_a_restart() {
    let (api, hook) = (Upstream::start(ok()), Upstream::start(ok()));
    let proxy = alerting(checking(&api, ""), &hook).start().await;
    let drifted = r#"{"amount": 5, "coupon": "planted"}"#;
    for _ in 0..3 {
        assert_eq!(proxy.post("/api/x").body(drifted).await.status, 200);
    }
    assert_eq!(api.bodies(), [drifted; 3]);
    hook.called(1).await;

    let proxy = proxy.stop().await.start().await;
    proxy.post("/api/x").body(r#"{"amount": 5, "coupon": "", "tip": 1}"#).await;
    hook.called(2).await;
    proxy.stop().await;
    assert_eq!(hook.count(), 2);
    for (alert, field) in alerts(&hook).iter().zip(["/coupon", "/tip"]) {
        assert_has(alert, json!({"rule": "schema_drift", "severity": "info", "subject": field}));
        assert!(alert["summary"].as_str().unwrap().contains(field));
        assert!(!alert.to_string().contains("planted"));
    }
}

#[tokio::test]
async fn a_worker_can_set_a_record_aside_with_no_validate_section() {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, "").await;
    let answer =
        proxy.post("/api/x").header("spillway-quarantine", "no such region").body("raw").await;
    objection(&answer);
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_has(&entry, json!({"state": "quarantined", "body": "raw"}));
    assert!(entry["error"].as_str().unwrap().contains("no such region"));
    assert_eq!(api.count(), 0);

    proxy.dlq("replay --state quarantined", 0).await;
    assert!(!api.only_call().headers.contains_key("spillway-quarantine"));
}

#[tokio::test]
async fn replay_checks_again_and_a_corrected_schema_releases_the_entry() {
    let (api, proxy) = strict().await;
    let id = proxy.post("/api/x").body(BAD).await.dead_letter();
    let summary = proxy.dlq("replay --state quarantined", 3).await;
    assert_has(&summary, json!({"failed": 1, "resolved": 0}));
    assert_eq!(proxy.state(&id).await, "quarantined");
    assert_eq!(api.count(), 0);

    let home = proxy.stop().await.reconfigured("minimum: 0", "minimum: -10");
    home.dlq("replay --state quarantined", 0).await;
    assert_eq!(home.state(&id).await, "resolved");
    assert_eq!(api.only_call().body, BAD);
}

#[tokio::test]
async fn a_dry_run_says_which_entries_the_checks_would_stop() {
    let (api, proxy) = strict().await;
    for amount in [-50, -5] {
        proxy.post("/api/x").body(format!(r#"{{"amount": {amount}}}"#)).await;
    }
    let home = proxy.stop().await.reconfigured("minimum: 0", "minimum: -10");
    let rehearsal = home.cli("dlq replay --state quarantined --dry-run --json").await;
    assert_has(rehearsal.json_lines().last().unwrap(), json!({"would_send": 1, "skipped": 1}));
    assert!(rehearsal.stdout.contains("/amount"), "{rehearsal:?}");

    let with_fix = home.dlq("replay --state quarantined --dry-run --fix cat", 0).await;
    assert_has(&with_fix, json!({"would_send": 2}));
    assert_eq!((api.count(), home.ids("--state quarantined").await.len()), (0, 2));
}

#[tokio::test]
async fn entries_that_are_still_invalid_do_not_stop_a_replay() {
    let (api, proxy) = strict().await;
    for amount in [-50, -40, -30, -20, -15, -5] {
        proxy.post("/api/x").body(format!(r#"{{"amount": {amount}}}"#)).await;
    }
    let home = proxy.stop().await.reconfigured("minimum: 0", "minimum: -10");
    let summary = home.dlq("replay --state quarantined", 3).await;
    assert_has(&summary, json!({"failed": 5, "resolved": 1}));
    assert_eq!(api.only_call().body, BAD);
}

#[tokio::test]
async fn a_fix_command_releases_an_entry_only_if_its_result_is_valid() {
    let (api, proxy) = strict().await;
    let id = proxy.post("/api/x").body(BAD).await.dead_letter();
    let home = proxy.stop().await.env("PATH", &std::env::var("PATH").unwrap());
    let replay = "dlq replay --state quarantined --fix";
    home.cli_with(replay, &["tr 5 6"]).await.exits(3);
    home.cli_with(replay, &["tr -d '-'"]).await.exits(0);
    assert_eq!(home.state(&id).await, "resolved");
    assert_eq!(api.only_call().body, GOOD);
}

#[tokio::test]
async fn a_newer_write_sends_an_older_quarantined_one_to_review() {
    let (_api, proxy) = strict().await;
    let id = proxy.put("/api/rows/1").body(BAD).await.dead_letter();
    assert_eq!(proxy.put("/api/rows/1").body(GOOD).await.status, 200);
    proxy.reaches(&id, "review").await;
}

#[tokio::test]
async fn an_identical_success_resolves_a_quarantined_entry() {
    let (api, proxy) = strict().await;
    let id = proxy.post("/api/x").body(BAD).await.dead_letter();
    let proxy = proxy.stop().await.reconfigured("minimum: 0", "minimum: -10").start().await;
    assert_eq!(proxy.post("/api/x").body(BAD).await.status, 200);
    proxy.reaches(&id, "resolved").await;
    assert_eq!(api.count(), 1);
}
