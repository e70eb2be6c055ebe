//! The configuration file, the arguments of `run`, and `check`.

use serde_json::Value;

use crate::support::*;

/// Three lines, so a setting appended to it is on line 4.
const MINIMAL: &str = "\
upstreams:
  api:
    url: http://127.0.0.1:9
";

fn with_setting(setting: &str) -> Home {
    Home::with_config(&format!("{MINIMAL}    {setting}\n"))
}

async fn refusal(home: Home) -> Output {
    let output = home.cli("check").await;
    output.exits(2);
    output
}

async fn effective(home: Home) -> Value {
    let output = home.cli("check --print").await;
    let printed: Value = serde_yaml::from_str(&output.exits(0).stdout).unwrap();
    printed["upstreams"].clone()
}

#[tokio::test]
async fn a_url_is_all_an_upstream_needs() {
    let api = &effective(Home::with_config(MINIMAL)).await["api"];
    assert_eq!(api["retry"]["max_retries"], 3);
    assert_eq!(api["retry"]["base_delay"], "1s");
    assert_eq!(api["retry"]["jitter"], "full");
    assert_eq!(api["timeouts"]["connect"], "5s");
    assert_eq!(api["budget"]["ratio"], 0.2);
    assert_eq!(api["breaker"]["consecutive_failures"], 20);
}

#[tokio::test]
async fn each_key_is_taken_from_the_most_specific_layer() {
    let upstreams = effective(Home::with_config(
        "\
defaults:
  retry: {max_retries: 7, base_delay: 3s}
upstreams:
  plain:
    url: http://127.0.0.1:9/plain
  tuned:
    url: http://127.0.0.1:9/tuned
    retry: {max_retries: 1}
",
    ))
    .await;
    assert_eq!(upstreams["plain"]["retry"]["max_retries"], 7);
    assert_eq!(upstreams["tuned"]["retry"]["max_retries"], 1);
    assert_eq!(upstreams["tuned"]["retry"]["base_delay"], "3s");
    assert_eq!(upstreams["tuned"]["retry"]["jitter"], "full");
}

#[tokio::test]
async fn an_unknown_key_is_reported_with_its_place_and_the_nearest_valid_key() {
    let home = with_setting("retry:\n      jitter: none\n      max_retrys: 2");
    for command in ["check", "run"] {
        home.cli(command).await.exits(2).says(
            "spillway.yaml:6: upstreams.api.retry: \
             unknown key `max_retrys`; did you mean `max_retries`?",
        );
    }
}

#[tokio::test]
async fn an_unknown_top_level_key_is_reported_too() {
    let home = Home::with_config(&format!("{MINIMAL}lisen: 127.0.0.1:0\n"));
    let output = refusal(home).await;
    output.says("spillway.yaml:4").says("did you mean `listen`");
}

#[tokio::test]
async fn a_repeated_key_is_an_error() {
    let output = refusal(with_setting("max_body: 1MiB\n    max_body: 2MiB")).await;
    output.says("spillway.yaml:5").says("max_body");
}

#[tokio::test]
async fn a_repeated_upstream_is_an_error() {
    let yaml = format!("{MINIMAL}  api:\n    url: http://127.0.0.1:9/other\n");
    let output = refusal(Home::with_config(&yaml)).await;
    output.says("spillway.yaml:4").says("api");
}

#[tokio::test]
async fn a_duration_or_size_without_a_unit_is_asked_for_one() {
    for (setting, key) in [
        ("retry: {base_delay: 5}", "base_delay"),
        ("timeouts: {connect: \"5\"}", "connect"),
        ("max_body: 1000", "max_body"),
    ] {
        let output = refusal(with_setting(setting)).await;
        output.says("spillway.yaml:4").says(key).says("unit");
    }
}

#[tokio::test]
async fn a_value_that_cannot_work_is_refused_by_name() {
    for (setting, key) in [
        ("retry: {jitter: wobbly}", "jitter"),
        ("retry: {max_retries: -1}", "max_retries"),
        ("retry: {statuses: [5000]}", "statuses"),
        ("budget: {ratio: -0.5}", "ratio"),
        ("breaker: {failure_rate: 50}", "failure_rate"),
    ] {
        refusal(with_setting(setting)).await.says(key);
    }
}

#[tokio::test]
async fn an_upstream_needs_an_http_url() {
    for upstream in ["{max_body: 1MiB}", "{url: ftp://127.0.0.1}", "{url: nonsense}"] {
        let home = Home::with_config(&format!("upstreams:\n  api: {upstream}\n"));
        refusal(home).await.says("upstreams.api").says("url");
    }
}

#[tokio::test]
async fn a_missing_or_unparsable_file_is_named() {
    refusal(Home::empty()).await.says("spillway.yaml");
    let unparsable = Home::with_config("upstreams: {api: [\n");
    refusal(unparsable).await.says("spillway.yaml:");
}

#[tokio::test]
async fn a_bom_and_crlf_change_nothing() {
    let plain = format!("{MINIMAL}    retry:\n      max_retries: 9\n");
    let windows = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    assert_eq!(
        effective(Home::with_config(&windows)).await,
        effective(Home::with_config(&plain)).await
    );
}

#[tokio::test]
async fn letter_case_is_free_in_choices() {
    let home = with_setting("retry: {jitter: Additive, idempotent: AUTO}");
    let retry = &effective(home).await["api"]["retry"];
    assert_eq!(retry["jitter"], "additive");
    assert_eq!(retry["idempotent"], "auto");
}

#[tokio::test]
async fn an_unset_variable_is_an_error() {
    let home = Home::with_config("upstreams:\n  api:\n    url: ${ORDERS_URL}\n");
    let output = refusal(home).await;
    output.says("spillway.yaml:3").says("ORDERS_URL");
}

#[tokio::test]
async fn variables_and_their_fallbacks_expand_inside_values() {
    let api = Upstream::start(ok());
    let home = Home::with_url("${ORIGIN}/${VERSION:-v1}/${TENANT:-nobody}", "")
        .env("ORIGIN", &api.url())
        .env("TENANT", "acme");
    home.start().await.get("/api/orders").await;
    assert_eq!(api.targets(), ["/v1/acme/orders"]);
}

#[tokio::test]
async fn what_a_variable_brings_stays_text() {
    let api = Upstream::start(status(500));
    let awkward = "a: [b] # ${C}";
    let home = Home::with_api(&api, "").setting("pipeline:\n  name: ${NAME}").env("NAME", awkward);
    let proxy = home.start().await;
    let id = proxy.get("/api/orders").await.dead_letter();
    assert_eq!(proxy.entry(&id).await["pipeline"], awkward);
}

#[tokio::test]
async fn printing_leaves_variables_unexpanded() {
    let home = Home::with_url("http://127.0.0.1:9/${HOOK}", "").env("HOOK", "hunter2");
    let url = &effective(home).await["api"]["url"];
    assert_eq!(url, "http://127.0.0.1:9/${HOOK}");
}

#[tokio::test]
async fn the_file_is_named_before_or_after_the_command_or_by_a_variable() {
    let home = Home::empty().file("other.yaml", MINIMAL);
    home.cli("--config other.yaml check").await.exits(0);
    home.cli("check --config other.yaml").await.exits(0);
    let home = home.env("SPILLWAY_CONFIG", "other.yaml");
    home.cli("check").await.exits(0);
}

#[tokio::test]
async fn relative_paths_start_at_the_file() {
    let home = Home::empty().file("etc/proxy.yaml", &format!("{MINIMAL}store: {{dir: kept}}"));
    let args = "--config etc/proxy.yaml --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
    let proxy = home.start_with(args).await;
    assert!(proxy.path("etc/kept").is_dir());
    assert!(!proxy.path("kept").exists());
}

#[tokio::test]
async fn upstreams_given_as_arguments_need_no_file() {
    let (good, bad) = (Upstream::start(ok()), Upstream::start(status(422)));
    let args = format!(
        "--upstream good={} --upstream bad={} --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0",
        good.url(),
        bad.url()
    );
    let proxy = Home::empty().start_with(&args).await;
    assert_eq!(proxy.get("/good/orders").await.status, 200);
    let id = proxy.post("/bad/orders").await.dead_letter();
    assert_eq!(proxy.ids("").await, [id]);
}

#[tokio::test]
async fn wrong_usage_exits_2() {
    let home = Home::with_config(MINIMAL);
    for args in ["launch", "run --upstream api", "dlq list --state sleepy"] {
        home.cli(args).await.exits(2);
    }
}
