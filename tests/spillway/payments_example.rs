//! The pipeline in `examples/payments`, run from its own files with the times scaled down.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = include_str!("../../examples/payments/spillway.yaml");
const RECORDS: &str = include_str!("../../examples/payments/records.jsonl");

struct Pipeline {
    proxy: Proxy,
    payments: Upstream,
    team: Upstream,
    pager: Upstream,
    _warehouse: Upstream,
    sent: usize,
}

fn record(id: &str) -> &'static str {
    RECORDS.lines().find(|line| line.contains(&format!(r#""id": "{id}""#))).unwrap()
}

fn received(upstream: &Upstream) -> Vec<Value> {
    upstream.bodies().iter().map(|body| serde_json::from_slice(body).unwrap()).collect()
}

/// What the payments API answers, unless it takes the payment.
fn refusal(call: &Call) -> Option<Reply> {
    match (call.target.as_str(), call.repeat) {
        ("/charges/throttled", 0) => Some(throttle("1")),
        ("/charges/busy", 0..6) => Some(status(429)),
        ("/charges/late", 0) | ("/charges/early", _) => {
            Some(status(404).json(json!({"error": {"code": "customer_unknown"}})))
        }
        _ => None,
    }
}

impl Pipeline {
    async fn start() -> Self {
        let payments = Upstream::start(|call: &Call| refusal(call).unwrap_or(status(201)));
        let warehouse = Upstream::start(never());
        let (team, pager) = (Upstream::start(ok()), Upstream::start(status(202)));
        let home = Home::with_config(CONFIG)
            .env("LISTEN", "127.0.0.1:0")
            .env("ADMIN_LISTEN", "127.0.0.1:0")
            .env("PAYMENTS_URL", &payments.url())
            .env("WAREHOUSE_URL", &warehouse.url())
            .env("TEAM_WEBHOOK", &team.url())
            .env("PAGERDUTY_URL", &pager.url())
            .env("BASE_DELAY", "20ms")
            .env("MAX_DELAY", "600ms")
            .env("REDELIVER_FOR", "6s")
            .env("WAREHOUSE_TIMEOUT", "50ms");
        Self { proxy: home.start().await, payments, team, pager, _warehouse: warehouse, sent: 0 }
    }

    /// Each payment has its own target, by which the API's script knows it.
    async fn pay(&mut self, name: &str, record: &'static str) -> Answer {
        self.sent += 1;
        self.proxy.post(&format!("/payments/charges/{name}")).body(record).await
    }

    async fn store_row(&mut self, row: usize) -> Answer {
        self.sent += 1;
        self.proxy.put(&format!("/warehouse/rows/{row}")).body(record("plain")).await
    }

    fn calls(&self, name: &str) -> Vec<Call> {
        let target = format!("/charges/{name}");
        self.payments.calls().into_iter().filter(|call| call.target == target).collect()
    }

    async fn alert(&self, rule: &str) -> Value {
        let find = || received(&self.team).into_iter().find(|alert| alert["rule"] == rule);
        eventually(rule, async || find().is_some()).await;
        find().unwrap()
    }

    async fn good_records_pass_and_untidy_ones_are_fixed(&mut self) {
        assert_eq!(self.pay("plain", record("plain")).await.status, 201);
        assert_eq!(self.calls("plain")[0].body, record("plain"));
        assert_eq!(self.pay("untidy", record("untidy")).await.status, 201);
        let fixed = serde_json::from_slice(&self.calls("untidy")[0].body).unwrap();
        assert_has(&fixed, json!({"email": "ada@example.com", "currency": "USD"}));
    }

    async fn a_negative_amount_is_quarantined(&mut self) {
        let id = self.pay("negative", record("negative")).await.receipt();
        let entry = self.proxy.entry(&id).await;
        assert_has(&entry, json!({"state": "quarantined", "attempts": 0}));
        assert!(entry["error"].as_str().unwrap().contains("/amount: "), "{entry}");
        assert!(self.calls("negative").is_empty());
    }

    async fn an_amount_over_a_million_passes_with_a_warning(&mut self) {
        assert_eq!(self.pay("large", record("large")).await.status, 201);
        assert_eq!(self.alert("validation_warning").await["severity"], "warning");
    }

    async fn a_new_field_passes_and_is_reported(&mut self) {
        assert_eq!(self.pay("new-field", record("new-field")).await.status, 201);
        assert_eq!(self.calls("new-field")[0].body, record("new-field"));
        let alert = self.alert("schema_drift").await;
        assert_has(&alert, json!({"severity": "info", "subject": "/coupon"}));
    }

    async fn an_unknown_customer_is_redelivered_and_then_left_to_an_operator(&mut self) {
        let in_time = self.pay("late", record("early")).await.receipt();
        self.proxy.reaches(&in_time, "resolved").await;

        let answer = self.pay("early", record("early")).await;
        assert_eq!(answer.json()["state"], "scheduled");
        self.proxy.reaches(&answer.receipt(), "pending").await;
        assert_eq!(self.proxy.entry(&answer.receipt()).await["category"], "late-reference");
        assert!(self.calls("early").len() > 1);
    }

    async fn a_429_is_retried_five_times_with_a_doubling_delay(&mut self) {
        let answer = self.pay("busy", record("plain")).await;
        assert_eq!((answer.attempts(), answer.reason()), (6, Some("retries-exhausted")));
        for (two, least) in self.calls("busy").windows(2).zip([20, 40, 80, 160, 320]) {
            assert!(two[1].at - two[0].at >= ms(least));
        }
        self.proxy.reaches(&answer.receipt(), "resolved").await;
    }

    async fn retry_after_is_honoured(&mut self) {
        let answer = self.pay("throttled", record("throttled")).await;
        assert_eq!((answer.status, answer.attempts()), (201, 2));
        let calls = self.calls("throttled");
        assert!(calls[1].at - calls[0].at >= ms(1000));
    }

    async fn warehouse_timeouts_are_retried_and_five_failures_page(&mut self) {
        for row in 1..=4 {
            let answer = self.store_row(row).await;
            assert_eq!((answer.status, answer.attempts()), (504, 4));
        }
        assert_eq!(self.pager.count(), 0);
        assert!(self.store_row(5).await.attempts() > 0);

        let refused = self.store_row(6).await;
        assert_eq!((refused.attempts(), refused.reason()), (0, Some("breaker-open")));
        let wait: u32 = refused.header("retry-after").unwrap().parse().unwrap();
        assert!((60..=120).contains(&wait), "{wait}");
        self.pager.called(1).await;
        let page = &received(&self.pager)[0]["payload"];
        assert_has(page, json!({"class": "breaker_open", "component": "warehouse"}));
    }

    async fn every_record_is_delivered_once_or_open(&self) {
        let (calls, entries) = (self.payments.calls(), self.proxy.entries("").await);
        let taken = calls.iter().filter(|call| refusal(call).is_none());
        let delivered: Vec<_> = taken.map(|call| call.target.as_str()).collect();
        let open: Vec<_> = entries.iter().map(|entry| entry["target"].as_str().unwrap()).collect();
        assert_eq!((delivered.len(), open.len()), (7, 8), "{delivered:?} {open:?}");
        let distinct: HashSet<_> = delivered.iter().chain(&open).collect();
        assert_eq!(distinct.len(), self.sent);
        assert_eq!(self.sent, delivered.len() + open.len());
    }
}

#[tokio::test]
async fn each_kind_of_failure_gets_its_own_handling_and_no_record_is_lost() {
    let mut pipeline = Pipeline::start().await;
    pipeline.good_records_pass_and_untidy_ones_are_fixed().await;
    pipeline.a_negative_amount_is_quarantined().await;
    pipeline.an_amount_over_a_million_passes_with_a_warning().await;
    pipeline.a_new_field_passes_and_is_reported().await;
    pipeline.an_unknown_customer_is_redelivered_and_then_left_to_an_operator().await;
    pipeline.a_429_is_retried_five_times_with_a_doubling_delay().await;
    pipeline.retry_after_is_honoured().await;
    pipeline.warehouse_timeouts_are_retried_and_five_failures_page().await;
    pipeline.every_record_is_delivered_once_or_open().await;
}

#[tokio::test]
async fn with_no_variables_it_is_valid_and_has_the_real_times() {
    Home::with_config(CONFIG).cli("check").await.exits(0);
    for time in ["BASE_DELAY:-2s", "MAX_DELAY:-60s", "REDELIVER_FOR:-24h", "COOLDOWN:-120s"] {
        assert!(CONFIG.contains(time), "{time}");
    }
}
