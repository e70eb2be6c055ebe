//! Rules: what they match, and what each action does.

use serde_json::json;

use crate::support::*;

const SLOW_DOWN: &str = "rules: [{status: 200, json: {/errors/*/type: SLOW}, then: throttle}]";

fn slow_down() -> Reply {
    ok().json(json!({"errors": [{"type": "OTHER"}, {"type": "SLOW"}]}))
}

/// Sends one request to an API that gives `reply`, and 200 from then on.
async fn meet(method: &str, reply: Reply, settings: &str) -> (Answer, Proxy) {
    let api = Upstream::start([reply, ok()]);
    let proxy = Proxy::start(&api, settings).await;
    let answer = proxy.request(method, "/api/orders").await;
    assert_eq!(answer.attempts(), api.count());
    (answer, proxy)
}

async fn attempts(method: &str, reply: Reply, settings: &str) -> usize {
    meet(method, reply, settings).await.0.attempts()
}

#[tokio::test]
async fn every_condition_of_a_rule_must_hold() {
    let rule = "rules: [{status: [403, 409], header: {X-Why: busy, x-id: '*'}, \
                json: {/code: 7}, then: retry}]";
    let reply = |code, why, body| status(code).header("x-why", why).json(json!({"code": body}));
    for (case, (reply, expected)) in [
        (reply(403, "busy", json!(7)).header("x-id", 1), 2),
        (reply(409, "busy", json!("7")).header("x-id", 2), 2),
        (reply(404, "busy", json!(7)).header("x-id", 1), 1),
        (reply(403, "denied", json!(7)).header("x-id", 1), 1),
        (reply(403, "busy", json!(70)).header("x-id", 1), 1),
        (reply(403, "busy", json!(7)), 1),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(attempts("GET", reply, rule).await, expected, "case {case}");
    }
}

#[tokio::test]
async fn a_200_that_is_a_throttle_is_found_however_it_is_sent() {
    for reply in [slow_down(), slow_down().gzipped()] {
        assert_eq!(attempts("POST", reply.clone().chunked(), SLOW_DOWN).await, 2);
        assert_eq!(attempts("POST", reply, SLOW_DOWN).await, 2);
    }
}

#[tokio::test]
async fn a_body_that_does_not_match_reaches_the_client_unchanged() {
    let large = json!({"data": "x".repeat(1_000_000)}).to_string();
    for body in [r#"{"data": {"type": "SLOW"}}"#, r#"{"errors": [{"type": "SLOW""#, "", &large] {
        let reply = ok().header("content-type", "application/json").body(body.to_owned());
        let (answer, _) = meet("POST", reply.chunked(), SLOW_DOWN).await;
        assert!(answer.attempts() == 1 && answer.text() == body, "{} bytes", body.len());
    }
    let (answer, _) = meet("GET", ok().json(json!({"data": 1})).gzipped(), SLOW_DOWN).await;
    assert_eq!(answer.header("content-encoding"), Some("gzip"));
    assert!(answer.body.starts_with(b"\x1f\x8b"));
}

#[tokio::test]
async fn an_event_stream_is_not_held_back_for_a_json_rule() {
    let events = ok().header("content-type", "text/event-stream").chunk("data: 1\n\n");
    let api = Upstream::start(events.wait_for(&Latch::default()));
    let proxy = Proxy::start(&api, SLOW_DOWN).await;
    proxy.get("/api/events").stream().await.expect("data: 1\n\n").await;
}

#[tokio::test]
async fn a_post_is_resent_after_throttle_but_not_after_retry_on_a_5xx() {
    assert_eq!(attempts("POST", status(501), "rules: [{status: 501, then: throttle}]").await, 2);
    let retry = "rules: [{status: 501, then: retry}]";
    assert_eq!(attempts("GET", status(501), retry).await, 2);
    let (answer, _) = meet("POST", status(501), retry).await;
    assert_eq!((answer.attempts(), answer.reason()), (1, Some("not-idempotent")));
}

#[tokio::test]
async fn pass_is_never_retried_or_stored() {
    for code in [422, 429, 503] {
        let rule = format!("rules: [{{status: {code}, then: pass}}]");
        let (answer, proxy) = meet("PUT", status(code), &rule).await;
        assert_eq!((answer.status, answer.attempts(), answer.reason()), (code, 1, None));
        assert!(proxy.ids("--state all").await.is_empty(), "{code}");
    }
}

#[tokio::test]
async fn reject_is_stored_for_review_and_the_client_gets_the_apis_answer() {
    let rule = "rules: [{json: {/ok: false}, then: reject}]";
    let (answer, proxy) = meet("POST", ok().json(json!({"ok": false})), rule).await;
    assert_eq!((answer.status, answer.reason()), (200, Some("rejected")));
    assert_eq!(answer.json(), json!({"ok": false}));
    assert_eq!(proxy.state(&answer.dead_letter()).await, "review");
}

#[tokio::test]
async fn later_is_stored_at_once() {
    let (answer, proxy) = meet("POST", status(404), "rules: [{status: 404, then: later}]").await;
    assert_eq!((answer.status, answer.attempts()), (404, 1));
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_has(&entry, json!({"state": "pending", "category": "late-reference"}));
}

#[tokio::test]
async fn an_accepted_late_reference_is_redelivered_until_it_is_found() {
    let api = Upstream::start([status(404), status(404), ok()]);
    let settings = "rules: [{status: 404, then: later, wait: 500ms}]
                    dead_letter: {respond: accepted}";
    let proxy = Proxy::start(&api, settings).await;
    let id = proxy.post("/api/orders").body("order").await.receipt();
    proxy.reaches(&id, "resolved").await;
    assert_eq!(api.bodies(), ["order"; 3]);
    assert!(api.gaps()[0] >= ms(500), "{:?}", api.gaps());
}

#[tokio::test]
async fn wait_is_the_hint_only_where_the_answer_has_none() {
    let api = Upstream::start([status(403), ok()]);
    let proxy = Proxy::start(&api, "rules: [{status: 403, then: throttle, wait: 500ms}]").await;
    assert_eq!(proxy.get("/api/orders").await.status, 200);
    assert!(api.gaps()[0] >= ms(500), "{:?}", api.gaps());

    let hinted = status(403).header("retry-after", "0.05");
    assert_eq!(
        attempts("GET", hinted, "rules: [{status: 403, then: throttle, wait: 1h}]").await,
        2
    );
}

#[tokio::test]
async fn the_most_specific_layers_rules_come_first_and_the_others_still_apply() {
    let api = Upstream::start(|call: &Call| match call.repeat {
        0 => status(call.target.rsplit('/').next().unwrap().parse().unwrap()),
        _ => ok(),
    });
    // The preset retries 409.
    let settings = "preset: stripe
        rules: [{status: 410, then: pass}, {status: [410, 411], then: retry}]
        routes: [{path: /routed/*, \
                  rules: [{status: 410, then: retry}, {status: 409, then: pass}]}]";
    let defaults =
        "defaults: {rules: [{status: [409, 411], then: pass}, {status: 412, then: retry}], ";
    let proxy = Home::with_api(&api, settings).reconfigured("defaults: {", defaults).start().await;
    for (path, attempts) in [
        ("409", 2),
        ("410", 1),
        ("411", 2),
        ("412", 2),
        ("routed/409", 1),
        ("routed/410", 2),
        ("routed/411", 2),
        ("routed/412", 2),
    ] {
        assert_eq!(proxy.get(&format!("/api/{path}")).await.attempts(), attempts, "{path}");
    }
}

#[tokio::test]
async fn a_rule_that_cannot_work_is_refused() {
    for (rule, word) in [
        ("{status: 403}", "then"),
        ("{status: 403, then: explode}", "throttle"),
        ("{staus: 403, then: retry}", "did you mean `status`"),
        ("{json: {code: 7}, then: retry}", "json"),
        ("{status: 403, then: throttle, wait: 5}", "unit"),
    ] {
        let home = Home::with_url("http://127.0.0.1:9", &format!("rules: [{rule}]"));
        home.cli("check").await.exits(2).says(word);
    }
}
