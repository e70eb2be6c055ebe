//! What is stored, that it lasts, and how an operator looks at it.

use std::{cell::RefCell, collections::HashSet};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Answers with the status that ends the target: `/orders/503` gets 503.
fn status_from_target() -> Upstream {
    Upstream::start(|call: &Call| status(call.target.rsplit('/').next().unwrap().parse().unwrap()))
}

#[tokio::test]
async fn an_entry_keeps_the_request_the_failure_and_the_context() {
    let api = Upstream::start(status(503).header("x-request-id", "r-9").body("down"));
    let home = Home::with_api(&api, "").setting("pipeline: {name: orders, version: \"1.2\"}");
    let proxy = home.start().await;

    let id = (proxy.put("/api/orders/7?notify=no"))
        .header("x-tenant", "acme")
        .header("spillway-run-id", "run-1")
        .header("spillway-stage", "load")
        .header("spillway-partition", "eu")
        .body("seven")
        .await
        .dead_letter();

    let (listed, shown) = (&proxy.entries("").await[0], proxy.entry(&id).await);
    let expected = json!({
        "id": id, "state": "pending", "upstream": "api", "method": "PUT",
        "target": "/orders/7?notify=no", "status": 503, "category": "upstream",
        "reason": "retries-exhausted", "outcome": "unknown", "attempts": 4, "occurrences": 1,
        "pipeline": "orders", "pipeline_version": "1.2",
        "run_id": "run-1", "stage": "load", "partition": "eu",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!((&listed[field], &shown[field]), (value, value), "{field}");
    }
    for field in ["error", "first_failed_at", "last_failed_at"] {
        assert!(listed[field].is_string(), "{field} in {listed}");
    }
    let headers = shown["headers"].as_array().unwrap();
    assert!(headers.contains(&json!(["x-tenant", "acme"])), "{shown}");
    assert_eq!(shown["body"], "seven");
    assert_eq!(shown["history"].as_array().unwrap().len(), 4);
    assert!(shown["changes"].is_array(), "{shown}");
    assert_eq!(shown["response"]["status"], 503);
    assert_eq!(shown["response"]["body"], "down");
    let headers = shown["response"]["headers"].as_array().unwrap();
    assert!(headers.contains(&json!(["x-request-id", "r-9"])), "{shown}");
}

#[tokio::test]
async fn a_write_whose_data_was_rejected_is_kept_for_review() {
    let api = status_from_target();
    let proxy = Proxy::start(&api, "").await;
    for code in [400, 422] {
        let answer = proxy.post(&format!("/api/{code}")).body("order").await;
        assert_eq!((answer.status, answer.attempts()), (code, 1));
        assert_eq!(answer.reason(), Some("rejected"));
        let entry = proxy.entry(&answer.dead_letter()).await;
        assert_eq!(entry["state"], "review");
        assert_eq!(entry["outcome"], "refused");
        assert_eq!(entry["category"], "validation");
    }
}

#[tokio::test]
async fn other_answers_are_the_apis_word_and_are_not_stored() {
    let api = status_from_target();
    let proxy = Proxy::start(&api, "").await;
    for (method, code) in [("GET", 400), ("POST", 401), ("GET", 404), ("PUT", 409)] {
        let answer = proxy.request(method, &format!("/api/{code}")).await;
        assert_eq!((answer.status, answer.attempts()), (code, 1));
        assert_eq!(answer.reason(), None);
    }
    assert!(proxy.entries("--state all").await.is_empty());
}

#[tokio::test]
async fn nothing_is_stored_when_dead_letters_are_off() {
    let api = Upstream::start(status(503));
    let proxy = Proxy::start(&api, "dead_letter: {enabled: false}").await;
    let answer = proxy.get("/api/orders").await;
    assert_eq!(answer.reason(), Some("retries-exhausted"));
    assert_eq!(answer.header("spillway-dead-letter"), None);
    assert!(proxy.entries("--state all").await.is_empty());
}

#[tokio::test]
async fn filters_choose_entries_whether_the_proxy_runs_or_not() {
    let (api, other) = (status_from_target(), Upstream::stopped(ok()));
    let home = Home::with_api(&api, "").upstream("other", &other.url(), "");
    let proxy = home.start().await;
    let mut ids = Vec::new();
    for request in [
        (proxy.get("/api/orders/500")).header("spillway-run-id", "run-1"),
        (proxy.post("/api/orders/422")).header("spillway-stage", "load"),
        (proxy.put("/api/users/503")).header("spillway-partition", "eu"),
        (proxy.post("/other/users?f=a.json")).header("spillway-pipeline", "crm"),
    ] {
        ids.push(request.await.dead_letter());
    }
    let by_id = format!("{} {}", ids[1], ids[3]);
    let cases: &[(&str, &[usize])] = &[
        ("", &[0, 1, 2, 3]),
        (&by_id, &[1, 3]),
        ("--upstream other", &[3]),
        ("--state review", &[1]),
        ("--state resolved", &[]),
        ("--category upstream", &[0, 2]),
        ("--outcome not-sent", &[3]),
        ("--status 503", &[2]),
        ("--method post", &[1, 3]),
        ("--path /orders/*", &[0, 1]),
        ("--path /users", &[3]),
        ("--path *.json", &[]),
        ("--pipeline crm", &[3]),
        ("--run-id run-1", &[0]),
        ("--stage load", &[1]),
        ("--partition eu", &[2]),
        ("--since 1h", &[0, 1, 2, 3]),
        ("--since 2999-01-01T00:00:00Z", &[]),
        ("--until 2001-01-01T00:00:00Z", &[]),
        ("--limit 2", &[0, 1]),
        ("--upstream api --method POST", &[1]),
    ];
    let check = async |home: &Home| {
        for (filters, chosen) in cases {
            let expected: Vec<_> = chosen.iter().map(|&n| ids[n].as_str()).collect();
            assert_eq!(home.ids(filters).await, expected, "{filters}");
        }
    };
    check(&proxy).await;
    check(&proxy.stop().await).await;
}

#[tokio::test]
async fn people_get_a_table_and_a_page_and_scripts_the_body_alone() {
    let api = Upstream::start(status(422));
    let proxy = Proxy::start(&api, "").await;
    let id = proxy.post("/api/orders").body("seven").await.dead_letter();
    for command in ["dlq list".to_owned(), format!("dlq show {id}")] {
        let output = proxy.cli(&command).await;
        for fact in [&id, "review", "POST", "/orders", "422"] {
            let printed = &output.exits(0).stdout;
            assert!(printed.contains(fact), "no {fact} in:\n{printed}");
        }
    }
    let output = proxy.cli(&format!("dlq show {id} --body")).await;
    assert_eq!(output.exits(0).stdout, "seven");
}

#[tokio::test]
async fn showing_an_entry_that_is_not_there_fails() {
    let api = Upstream::start(status(422));
    let id = {
        let elsewhere = Proxy::start(&api, "").await;
        elsewhere.post("/api/orders").await.dead_letter()
    };
    let proxy = Proxy::start(&api, "").await;
    let output = proxy.cli(&format!("dlq show {id}")).await;
    output.exits(1).says(&id);
}

#[tokio::test]
async fn looking_needs_none_of_the_upstreams_variables() {
    let api = Upstream::start(status(422));
    let home = Home::with_url("${ORIGIN}", "").env("ORIGIN", &api.url());
    let proxy = home.start().await;
    let id = proxy.post("/api/orders").await.dead_letter();
    let home = proxy.stop().await.without_env();
    assert_eq!(home.entry(&id).await["status"], 422);
    assert_eq!(home.ids("").await, [id]);
}

#[tokio::test]
async fn every_id_given_out_survives_kill_9_while_spilling() {
    let api = Upstream::start(status(422));
    let mut proxy = Proxy::start(&api, "").await;
    let given = RefCell::new(HashSet::new());
    for round in 1..=3 {
        let worker = async |worker| {
            for n in 0..1000 {
                let request = proxy.post(&format!("/api/{round}/{worker}/{n}"));
                let Ok(answer) = request.body("order").try_send().await else {
                    break;
                };
                assert!(given.borrow_mut().insert(answer.dead_letter()));
            }
        };
        let crash = async {
            eventually("some ids", async || given.borrow().len() >= 50 * round).await;
            proxy.signal(Signal::KILL);
        };
        tokio::join!(join_all((0..10).map(worker)), crash);
        proxy = proxy.kill().await.start().await;
    }
    let kept: HashSet<_> = proxy.ids("").await.into_iter().collect();
    let lost: Vec<_> = given.take().difference(&kept).cloned().collect();
    assert!(lost.is_empty(), "lost {lost:?}");
}

#[tokio::test]
async fn requests_and_responses_are_sealed_on_disk_and_credentials_are_masked() {
    let api = Upstream::start(status(422).body("planted-in-response"));
    let proxy = Proxy::start(&api, "").await;
    let id = (proxy.post("/api/orders?api_key=planted-credential-1"))
        .header("authorization", "Bearer planted-credential-2")
        .body("planted-in-body")
        .await
        .dead_letter();

    let shown = proxy.entry(&id).await.to_string();
    assert!(!shown.contains("planted-credential"), "{shown}");
    let home = proxy.kill().await;
    assert!(!home.any_file_holds("planted"));
}

#[tokio::test]
async fn a_full_store_gives_no_id_loses_no_write_and_stops_no_traffic() {
    let api = Upstream::start(status(422));
    let home = Home::with_api(&api, "").setting("store: {max_size: 4MiB}");
    let proxy = home.start().await;
    let mut given = Vec::new();
    let mut refusal = None;
    for n in 0..12 {
        let answer = proxy.post(&format!("/api/{n}")).body(noise(500_000)).await;
        assert_eq!(answer.status, 422);
        match answer.header("spillway-store-error") {
            None => given.push(answer.dead_letter()),
            Some(_) => refusal = Some(answer),
        }
    }
    let refusal = refusal.expect("6 MB fitted in a store of 4 MiB");
    assert_eq!(refusal.header("spillway-store-error"), Some("full"));
    assert_eq!(refusal.header("spillway-dead-letter"), None);
    assert!(!given.is_empty());
    assert_eq!(proxy.ids("").await, given);
    api.reset(ok());
    assert_eq!(proxy.post("/api/good").body("order").await.status, 200);
}
