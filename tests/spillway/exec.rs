//! `spillway exec`, and the commands that describe a proxy.

use std::fs;

use serde_json::json;

use crate::support::*;

/// A shell that shows its upstream's URL, then runs until the test makes the file `done`.
const WORKER: &str =
    "echo $SPILLWAY_API_URL > next; mv next url; until [ -e done ]; do sleep 0.02; done";

async fn exec(home: &Home, script: &str) -> Output {
    home.cli_with("exec -- /bin/sh -c", &[script]).await
}

/// Runs a job that posts one order.
async fn job(home: &Home) -> Output {
    let post = async {
        eventually("the command to start", async || home.path("url").exists()).await;
        let url = fs::read_to_string(home.path("url")).unwrap();
        let address = url.trim().strip_prefix("http://").unwrap().strip_suffix("/api").unwrap();
        Request::new(address.parse().unwrap(), "POST", "/api/orders").await;
        fs::rename(home.path("url"), home.path("done")).unwrap();
    };
    let (output, ()) = tokio::join!(exec(home, WORKER), post);
    fs::remove_file(home.path("done")).unwrap();
    output
}

#[tokio::test]
async fn the_command_keeps_its_stdout_and_its_exit_code() {
    let home = Home::with_url("http://127.0.0.1:9", "").upstream("my-db", "http://127.0.0.1:9", "");
    let output = exec(&home, "echo ${SPILLWAY_MY_DB_URL##*/}; exit 7").await;
    assert_eq!(output.exits(7).says("the run ended").stdout, "my-db\n");
    exec(&home, "kill -9 $$").await.exits(137);
    home.cli("exec -- no-such-command").await.exits(1).says("no-such-command");
}

#[tokio::test]
async fn only_entries_that_this_run_left_open_make_it_exit_with_3() {
    let api = Upstream::start(status(521));
    let home = Home::with_api(&api, "");
    job(&home).await.exits(3).says("left_open=1");
    exec(&home, "true").await.exits(0);
    // This run's failure merges into the first run's entry.
    job(&home).await.exits(3);
    api.reset(ok());
    job(&home).await.exits(0);
}

#[tokio::test]
async fn signals_are_passed_on() {
    let home = Home::with_url("http://127.0.0.1:9", "");
    let started = eventually("the command to start", async || home.path("url").exists());
    let home = &home;
    fs::write(home.path("job.sh"), format!("trap 'exit 42' INT; {WORKER}")).unwrap();
    home.cli_interrupted("exec -- /bin/sh job.sh", started).await.exits(42);
}

#[tokio::test]
async fn status_shows_each_upstream_and_the_store() {
    let api = Upstream::start(status(500));
    let proxy = Proxy::start(
        &api,
        "retry: {max_retries: 0}\nbreaker: {consecutive_failures: 1, cooldown: 1h}",
    )
    .await;
    proxy.get("/api/x").await;
    let status = proxy.cli("status --json").await.exits(0).json();
    assert_has(&status["upstreams"][0], json!({"name": "api", "breaker": "open", "give_ups": 1}));
    assert_eq!(status["store"]["open"], 1);
    assert!(proxy.cli("status").await.stdout.contains("500 Internal Server Error"));
    proxy.stop().await.cli("status").await.exits(1).says("no proxy is running").says("1 entry");
}

#[tokio::test]
async fn the_schema_and_completions_come_from_the_real_types() {
    let home = Home::empty();
    let schema = home.cli("schema").await.exits(0).json();
    let retry = &schema["definitions"]["RetryLayer"];
    assert_eq!(retry["additionalProperties"], false);
    assert!(retry["properties"]["jitter"].to_string().contains("proportional"));
    assert!(home.cli("completions bash").await.exits(0).stdout.contains("--to-new-url"));
}

#[tokio::test]
async fn the_schema_takes_the_examples_and_refuses_a_duration_with_no_unit() {
    let schema = jsonschema::validator_for(&Home::empty().cli("schema").await.json()).unwrap();
    let is_valid = |yaml| schema.is_valid(&serde_yaml::from_str(yaml).unwrap());
    assert!(is_valid(include_str!("../../config.example.yaml")));
    assert!(is_valid(include_str!("../../examples/payments/spillway.yaml")));
    assert!(!is_valid("shutdown_grace: 25"));
}
