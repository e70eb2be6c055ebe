//! Each preset, on the shapes of its vendor's answers. Real hosts are only ever given to `check`.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;
use Fate::*;

/// What becomes of a request after its first answer.
#[derive(Debug, PartialEq)]
enum Fate {
    /// The client gets that answer, and nothing is stored.
    Passed,
    Resent,
    /// It would be resent, but not within a deadline of five seconds.
    Deferred,
    Review,
}

/// Tries each `METHOD /path`, on a proxy of its own. The API gives that reply, and then 200.
async fn assert_fates<const N: usize>(preset: &str, cases: [(&str, Reply, Fate); N]) {
    join_all(cases.into_iter().enumerate().map(async |(case, (request, reply, expected))| {
        let api = Upstream::start([reply, ok()]);
        let proxy = Proxy::start(&api, &format!("preset: {preset}")).await;
        let (method, path) = request.split_once(' ').unwrap();
        let sent = proxy.request(method, &format!("/api{path}"));
        let answer = sent.header("spillway-deadline", "5s").await;
        let fate = match (api.count(), answer.header("spillway-dead-letter")) {
            (2, None) => Resent,
            (1, None) => Passed,
            (1, Some(_)) if answer.reason() == Some("deadline") => Deferred,
            (1, Some(id)) if proxy.state(id).await == "review" => Review,
            _ => panic!("case {case}, {request}: {answer:?}"),
        };
        assert_eq!(fate, expected, "case {case}, {request}: {answer:?}");
    }))
    .await;
}

/// Asserts that a hint on one path does not hold the other.
async fn assert_gates_apart(preset: &str, throttled: &str, other: &str) {
    let api = Upstream::start([throttle("50"), ok()]);
    let proxy = Proxy::start(&api, &format!("preset: {preset}\nretry: {{deadline: 5s}}")).await;
    assert_eq!(proxy.post(&format!("/api{throttled}")).await.status, 429);
    assert_eq!(proxy.post(&format!("/api{other}")).await.status, 200, "{other}");
}

#[tokio::test]
async fn a_preset_is_chosen_from_the_host() {
    for (host, preset) in [
        ("api.github.com", "github"),
        ("API.Stripe.com:443", "stripe"),
        ("api.openai.com/v1", "openai"),
        ("api.anthropic.com", "anthropic"),
        ("hooks.slack.com", "slack"),
        ("shop.myshopify.com", "shopify"),
        ("acme.my.salesforce.com", "salesforce"),
        ("api.hubapi.com", "hubspot"),
        ("sheets.googleapis.com", "google"),
        ("graph.microsoft.com", "azure"),
        ("logs.es.us-east-1.aws.found.io", "elasticsearch"),
        ("api.github.com.example.test", "none"),
        ("notmyshopify.com", "none"),
    ] {
        let printed = Home::with_url(&format!("https://{host}"), "").printed().await;
        assert_eq!(printed["preset"], preset, "{host}");
    }
}

#[tokio::test]
async fn a_preset_beats_the_defaults_and_yields_to_the_upstream() {
    for (settings, response) in
        [("", "10m"), ("preset: none", "7s"), ("timeouts: {response: 9s}", "9s")]
    {
        let home = Home::with_url("https://api.openai.com", settings)
            .reconfigured("defaults: {", "defaults: {timeouts: {response: 7s}, ");
        assert_eq!(home.printed().await["timeouts"]["response"], response, "{settings}");
    }
}

#[tokio::test]
async fn an_unknown_preset_is_refused_with_the_right_name() {
    let home = Home::with_url("http://127.0.0.1:9", "preset: gihtub");
    home.cli("check").await.exits(2).says("preset").says("github");
}

#[tokio::test]
async fn a_presets_routes_match_the_path_at_the_api() {
    let api = Upstream::start([status(500), ok()]);
    let proxy = Home::with_url(&format!("{}/v1", api.url()), "preset: openai").start().await;
    assert_eq!(proxy.post("/api/embeddings").await.attempts(), 2);
}

#[tokio::test]
async fn github_throttles_are_told_from_permission_errors() {
    let quota = |code, remaining| {
        status(code).header("x-ratelimit-remaining", remaining).header("x-ratelimit-reset", 1)
    };
    let secondary = json!({
        "message": "You have exceeded a secondary rate limit.",
        "documentation_url": "https://docs.github.com/free-pro-team@latest/rest/overview/\
                              rate-limits-for-the-rest-api#about-secondary-rate-limits",
    });
    let errors = |kind| json!({"errors": [{"type": kind}]});
    let cases = [
        ("POST /repos/a/b/issues", status(403).header("retry-after", 1), Resent),
        ("GET /user", quota(403, 0), Resent),
        ("GET /user", quota(403, 4999).json(json!({"message": "Must have admin rights"})), Passed),
        ("GET /user", quota(403, 4999).json(secondary), Deferred),
        ("GET /user", status(429), Deferred),
        ("GET /user", quota(200, 0), Passed),
        ("POST /graphql", quota(200, 0).json(errors("RATE_LIMITED")).gzipped(), Resent),
        ("POST /graphql", ok().json(errors("RATE_LIMIT")), Deferred),
        ("POST /graphql", ok().json(errors("NOT_FOUND")), Passed),
        ("POST /graphql", status(502), Review),
    ];
    assert_fates("github", cases).await;
    assert_gates_apart("github", "/search/issues", "/user").await;
    assert_gates_apart("github", "/graphql", "/user").await;
}

#[tokio::test]
async fn stripes_advice_overrides_the_status_but_never_repeats_a_post_without_a_key() {
    let advice = |code, retry: bool| status(code).header("stripe-should-retry", retry);
    let cases = [
        ("POST /v1/charges", advice(400, true), Resent),
        ("POST /v1/charges", advice(500, true), Review),
        ("POST /v1/charges", advice(500, false), Review),
        ("POST /v1/charges", advice(400, false), Review),
        ("POST /v1/charges", advice(402, false), Passed),
        ("POST /v1/charges", advice(409, false), Passed),
        ("POST /v1/charges", status(409), Resent),
        ("POST /v1/charges", status(429).json(json!({"error": {"code": "lock_timeout"}})), Resent),
        ("POST /v1/charges", status(429), Resent),
    ];
    assert_fates("stripe", cases).await;
}

#[tokio::test]
async fn a_stripe_post_with_a_key_is_retried_unless_its_failure_is_cached() {
    let api =
        Upstream::start([status(500), status(500).header("stripe-should-retry", false), ok()]);
    let proxy = Proxy::start(&api, "preset: stripe").await;
    let answer = proxy.post("/api/v1/charges").header("idempotency-key", "k1").await;
    assert_eq!((answer.status, answer.attempts()), (500, 2));
    let entry = proxy.entry(&answer.dead_letter()).await;
    assert_has(&entry, json!({"state": "review", "outcome": "unknown"}));
}

#[tokio::test]
async fn openai_billing_is_not_retried_and_only_stateless_posts_repeat() {
    let error = |field: &str, value| status(429).json(json!({"error": {field: value}}));
    let cases = [
        ("POST /v1/chat/completions", error("code", "insufficient_quota"), Passed),
        ("POST /v1/chat/completions", error("type", "insufficient_quota"), Passed),
        ("POST /v1/responses", error("code", "rate_limit_exceeded"), Resent),
        ("POST /v1/responses", status(409).header("x-should-retry", true), Resent),
        ("POST /v1/responses", status(500), Review),
        ("POST /v1/chat/completions", status(500), Resent),
        ("POST /v1/embeddings", status(500).header("x-should-retry", false), Review),
        ("POST /v1/batches", status(500).header("x-should-retry", true), Review),
    ];
    assert_fates("openai", cases).await;
}

#[tokio::test]
async fn anthropic_overload_is_retried_and_its_spend_limit_is_not() {
    let spent = json!({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}});
    let cases = [
        ("POST /v1/messages", status(529), Resent),
        ("POST /v1/messages", throttle("1").header("x-should-retry", true), Resent),
        ("POST /v1/messages", status(429).json(spent), Passed),
        ("POST /v1/messages", status(429).header("x-should-retry", false), Passed),
        ("POST /v1/messages", status(500), Review),
        ("POST /v1/messages/count_tokens", status(500), Resent),
    ];
    assert_fates("anthropic", cases).await;
}

#[tokio::test]
async fn slack_reads_repeat_and_its_methods_are_limited_apart() {
    let cases = [
        ("POST /api/chat.postMessage", throttle("1"), Resent),
        ("POST /api/chat.postMessage", status(500), Review),
        (
            "POST /api/chat.postMessage",
            ok().json(json!({"ok": false, "error": "is_archived"})),
            Passed,
        ),
        ("POST /api/conversations.history", status(500), Resent),
        ("POST /api/files.list", status(500), Resent),
    ];
    assert_fates("slack", cases).await;
    assert_gates_apart("slack", "/api/conversations.history", "/api/chat.postMessage").await;
}

#[tokio::test]
async fn a_slack_webhooks_path_is_masked() {
    let api = Upstream::start(status(500));
    let proxy = Proxy::start(&api, "preset: slack").await;
    let id = proxy.post("/api/services/T0/B0/planted-in-path").await.dead_letter();
    assert!(!proxy.entry(&id).await.to_string().contains("planted"));
    assert!(!proxy.kill().await.any_file_holds("planted"));
}

#[tokio::test]
async fn a_shopify_throttle_is_the_field_and_not_the_word() {
    let graphql = "POST /admin/api/2026-07/graphql.json";
    let cases = [
        (graphql, ok().json(json!({"errors": [{"extensions": {"code": "THROTTLED"}}]})), Resent),
        (graphql, ok().json(json!({"data": {"product": {"title": "THROTTLED"}}})), Passed),
        (graphql, status(500), Review),
        ("POST /admin/api/2026-07/orders.json", throttle("2.0"), Resent),
    ];
    assert_fates("shopify", cases).await;
}

#[tokio::test]
async fn a_salesforce_limit_is_read_from_its_array_of_errors() {
    let error = |code| status(403).json(json!([{"message": "No.", "errorCode": code}]));
    let cases = [
        ("GET /services/data/v62.0/query", error("REQUEST_LIMIT_EXCEEDED"), Deferred),
        ("GET /services/data/v62.0/query", error("INSUFFICIENT_ACCESS"), Passed),
    ];
    assert_fates("salesforce", cases).await;
}

#[tokio::test]
async fn hubspot_waits_as_long_as_the_limit_it_names() {
    let policy = |name| status(429).json(json!({"errorType": "RATE_LIMIT", "policyName": name}));
    let create = "POST /crm/v3/objects/contacts";
    let cases = [
        (create, policy("SECONDLY"), Resent),
        (create, policy("TEN_SECONDLY_ROLLING"), Deferred),
        (create, policy("DAILY"), Deferred),
        (create, status(423), Resent),
        (create, status(477).header("retry-after", 86400), Deferred),
        (create, status(502), Review),
        ("POST /crm/v3/objects/contacts/batch/create", status(207), Passed),
        ("POST /crm/v3/objects/contacts/batch/read", status(502), Resent),
        ("POST /crm/v3/objects/contacts/search", status(502), Resent),
    ];
    assert_fates("hubspot", cases).await;
}

#[tokio::test]
async fn googles_rate_limits_are_retried_and_its_daily_limit_is_not() {
    let error = |reason| status(403).json(json!({"error": {"errors": [{"reason": reason}]}}));
    let cases = [
        ("POST /drive/v3/files", error("rateLimitExceeded"), Resent),
        ("POST /drive/v3/files", error("userRateLimitExceeded").gzipped(), Resent),
        ("POST /drive/v3/files", error("dailyLimitExceeded"), Passed),
        ("POST /drive/v3/files", error("forbidden"), Passed),
    ];
    assert_fates("google", cases).await;
}

#[tokio::test]
async fn azure_hints_are_in_milliseconds() {
    let cases = [
        ("POST /dbs/d/colls/c/docs", status(429).header("x-ms-retry-after-ms", 100), Resent),
        ("POST /dbs/d/colls/c/docs", status(429).header("retry-after-ms", 30_000), Deferred),
        ("POST /dbs/d/colls/c/docs", status(449), Resent),
        ("POST /v1.0/me/sendMail", status(500), Review),
        ("POST /providers/Microsoft.ResourceGraph/resources", status(500), Resent),
    ];
    assert_fates("azure", cases).await;
}

#[tokio::test]
async fn an_elasticsearch_batch_or_scroll_is_never_repeated() {
    let bulk = |errors| ok().json(json!({"errors": errors, "items": []}));
    let cases = [
        ("PUT /_bulk", bulk(false), Passed),
        ("PUT /_bulk", bulk(true), Review),
        ("POST /logs/_bulk", bulk(true).gzipped(), Review),
        ("PUT /_bulk", status(502), Review),
        ("PUT /_bulk", status(429), Resent),
        ("POST /logs/_search", status(502), Resent),
        ("POST /_search/scroll", status(502), Review),
        ("POST /logs/_doc", status(502), Review),
    ];
    assert_fates("elasticsearch", cases).await;
}
