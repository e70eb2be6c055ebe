//! `validate.fix`, and its audit trail.

use std::io::Read;

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::support::*;
use crate::validation::gzip;

const FIXES: &str = "validate: {fix: {/email: [trim, lowercase], \
                     /currency: [{default: USD}, uppercase], \
                     /items/*/sku: trim, /password: trim}}";
const UNTIDY: &str = r#"{"email": " Ada@X.test", "currency": "EUR"}"#;
const TIDY: &str = r#"{"email": "ada@x.test", "currency": "EUR"}"#;

async fn fixing() -> (Upstream, Proxy) {
    let api = Upstream::start(ok());
    let proxy = Proxy::start(&api, FIXES).await;
    (api, proxy)
}

async fn audit(home: &Home, options: &str) -> Vec<Value> {
    home.cli(&format!("dlq audit --json {options}")).await.exits(0).json_lines()
}

#[tokio::test]
async fn a_fix_keeps_key_order_spacing_and_the_text_of_numbers() {
    let (api, proxy) = fixing().await;
    let body = r#"{ "z": 1.10, "currency":"eur", "n": [1E3, -0.0, 123456789012345678901234567890],
        "items": [{"sku": " a "}, {"sku": 7}, {}, {"sku": "b "}], "a": "\u00e9" }"#;
    let fixed = body.replace("eur", "EUR").replace("\" a \"", "\"a\"").replace("\"b \"", "\"b\"");
    assert_eq!(proxy.post("/api/x").body(body).await.status, 200);
    let call = api.only_call();
    assert_eq!(call.body, fixed);
    assert_eq!(call.headers["content-length"], fixed.len().to_string());
    proxy.metric_reaches("spillway_validation_total upstream=api result=fixed", 1).await;
}

#[tokio::test]
async fn a_body_that_needs_no_fix_is_neither_changed_nor_audited() {
    let (api, proxy) = fixing().await;
    let body = r#"{"email" : "\u0061da@x.test", "currency": null}"#;
    proxy.post("/api/x").body(body).await;
    assert_eq!(api.only_call().body, body);
    assert!(audit(&proxy, "").await.is_empty());
}

#[tokio::test]
async fn a_default_fills_a_missing_field_before_the_schema_judges() {
    let api = Upstream::start(ok());
    let settings = "validate: {fix: {/currency: {default: USD}}, schema: {required: [currency]}}";
    let proxy = Proxy::start(&api, settings).await;
    for body in ["{}", r#"{"n":1.0}"#] {
        assert_eq!(proxy.post("/api/x").body(body).await.status, 200);
    }
    assert_eq!(api.bodies(), [r#"{"currency":"USD"}"#, r#"{"n":1.0,"currency":"USD"}"#]);
}

#[tokio::test]
async fn a_compressed_batch_is_fixed_line_by_line_and_compressed_again() {
    let (api, proxy) = fixing().await;
    let request = proxy.post("/api/x").header("content-type", "application/jsonl");
    request.header("content-encoding", "gzip").body(gzip(&format!("{TIDY}\r\n{UNTIDY}\n"))).await;
    let (call, mut text) = (api.only_call(), String::new());
    assert_eq!(call.headers["content-encoding"], "gzip");
    GzDecoder::new(&call.body[..]).read_to_string(&mut text).unwrap();
    assert_eq!(text, format!("{TIDY}\r\n{TIDY}\n"));
    assert_has(&audit(&proxy, "").await[0]["fixes"][0], json!({"line": 2, "pointer": "/email"}));
}

#[tokio::test]
async fn the_audit_trail_has_each_before_and_after_and_outlives_the_proxy() {
    let (_api, proxy) = fixing().await;
    proxy.post("/api/a").header("spillway-run-id", "one").body(r#"{"email": " A"}"#).await;
    proxy.put("/api/b").header("spillway-run-id", "two").body(UNTIDY).await;
    let home = proxy.kill().await;

    let records = audit(&home, "").await;
    assert_eq!(records.len(), 2);
    assert_has(
        &records[0],
        json!({"upstream": "api", "method": "POST", "target": "/a", "run_id": "one"}),
    );
    let fixes = &records[0]["fixes"];
    assert_has(&fixes[0], json!({"pointer": "/email", "before": "\" A\"", "after": "\"a\""}));
    assert_has(&fixes[1], json!({"pointer": "/currency", "before": null, "after": "\"USD\""}));
    assert_eq!(audit(&home, "--limit 1").await, records[..1]);
    assert_eq!(audit(&home, "--run-id two").await, records[1..]);
    assert_eq!(audit(&home, "--upstream api --since 1h").await, records);
}

#[tokio::test]
async fn a_fixed_secret_is_masked_in_the_audit_trail_and_sealed_on_disk() {
    let (_api, proxy) = fixing().await;
    proxy.post("/api/x?token=planted").body(r#"{"password": " planted "}"#).await;
    let home = proxy.stop().await;
    for command in ["dlq audit", "dlq audit --json"] {
        let output = home.cli(command).await;
        let shown = &output.exits(0).stdout;
        assert!(shown.contains("/password") && !shown.contains("planted"), "{shown}");
    }
    assert!(audit(&home, "--reveal").await[0]["fixes"].to_string().contains("planted"));
    assert!(!home.any_file_holds("planted"));
}

#[tokio::test]
async fn an_entry_keeps_the_body_as_it_arrived_and_is_fixed_again_at_each_resend() {
    let api = Upstream::stopped(ok());
    let proxy = Proxy::start(&api, FIXES).await;
    let id = proxy.post("/api/x").body(UNTIDY).await.dead_letter();
    let stored = proxy.cli(&format!("dlq show {id} --body --reveal")).await;
    assert_eq!(stored.exits(0).stdout, UNTIDY);
    api.listen();
    proxy.dlq("replay", 0).await;
    assert_eq!(api.only_call().body, TIDY);
    assert_eq!(audit(&proxy, "").await.len(), 1);
}

#[tokio::test]
async fn an_unknown_step_is_a_configuration_error() {
    let home = Home::with_api(&Upstream::start(ok()), "validate: {fix: {/email: [trim, shout]}}");
    home.cli("check").await.exits(2).says("lowercase");
}
