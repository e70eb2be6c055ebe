//! When nearly all writes are rejected, the job gets its errors instead of 202.

use serde_json::{Value, json};

use crate::support::*;

const GOOD: &str = r#"{"id": 1}"#;
const BAD: &str = "{}";

fn accepting(api: &Upstream, fail_fast: &str) -> Home {
    let settings = format!(
        "dead_letter: {{respond: accepted}}
        validate: {{schema: {{required: [id]}}, fail_fast: {{window: 10, {fail_fast}}}}}"
    );
    Home::with_api(api, &settings)
}

/// Sends `body` `count` times, and returns the statuses.
async fn send(proxy: &Proxy, body: &'static str, count: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..count {
        statuses.push(proxy.post("/api/x").body(body).await.status);
    }
    statuses
}

#[tokio::test]
async fn it_starts_with_a_critical_alert_and_ends_when_writes_pass_again() {
    let (api, hook) = (Upstream::start(ok()), Upstream::start(ok()));
    let alerts = format!("alerts: {{channels: {{ops: {{webhook: '{}'}}}}}}", hook.url());
    let proxy = accepting(&api, "").setting(&alerts).start().await;
    assert_eq!(send(&proxy, BAD, 8).await, [202; 8]);
    send(&proxy, BAD, 2).await;
    let refused = proxy.post("/api/y").body(BAD).await;
    assert_eq!((refused.status, refused.reason()), (422, Some("quarantined")));
    assert_eq!(proxy.state(&refused.dead_letter()).await, "quarantined");
    hook.called(1).await;

    assert_eq!(send(&proxy, GOOD, 4).await, [200; 4]);
    assert_eq!(send(&proxy, BAD, 1).await, [422]);
    assert_eq!(send(&proxy, GOOD, 5).await, [200; 5]);
    assert_eq!(send(&proxy, BAD, 1).await, [202]);
    hook.called(2).await;
    for (body, status) in hook.bodies().iter().zip(["firing", "resolved"]) {
        let alert: Value = serde_json::from_slice(body).unwrap();
        assert_has(
            &alert,
            json!({"rule": "failing_fast", "severity": "critical", "status": status}),
        );
    }
}

#[tokio::test]
async fn rejections_by_the_api_count_too_and_the_job_gets_the_apis_own_error() {
    let api = Upstream::start(status(400).body("no such account"));
    let proxy = accepting(&api, "").start().await;
    assert_eq!(send(&proxy, BAD, 4).await, [202; 4]);
    assert_eq!(send(&proxy, GOOD, 4).await, [202; 4]);
    send(&proxy, GOOD, 2).await;
    let refused = proxy.post("/api/y").body(GOOD).await;
    assert_eq!((refused.status, refused.text()), (400, "no such account"));
    assert_eq!(proxy.state(&refused.dead_letter()).await, "review");
}

#[tokio::test]
async fn many_bad_records_among_good_ones_do_not_start_it() {
    let api = Upstream::start(ok());
    let proxy = accepting(&api, "").start().await;
    for _ in 0..6 {
        assert_eq!(send(&proxy, BAD, 3).await, [202; 3]);
        assert_eq!(send(&proxy, GOOD, 1).await, [200]);
    }
}

#[tokio::test]
async fn a_lower_threshold_starts_it_sooner() {
    let api = Upstream::start(ok());
    let proxy = accepting(&api, "threshold: 50%").start().await;
    for _ in 0..3 {
        send(&proxy, BAD, 3).await;
        send(&proxy, GOOD, 1).await;
    }
    assert_eq!(send(&proxy, BAD, 1).await, [422]);
}

#[tokio::test]
async fn valid_writes_are_still_accepted_in_an_outage() {
    let api = Upstream::stopped(ok());
    let proxy = accepting(&api, "").start().await;
    assert_eq!(send(&proxy, BAD, 11).await[10], 422);
    assert_eq!(proxy.post("/api/y").body(GOOD).await.json()["state"], "scheduled");
}

#[tokio::test]
async fn it_can_be_turned_off() {
    let api = Upstream::start(ok());
    let proxy = accepting(&api, "enabled: false").start().await;
    assert_eq!(send(&proxy, BAD, 15).await, [202; 15]);
}
