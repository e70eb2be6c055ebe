//! Alerts, and the channels that take them. Rules that need days are tested in virtual time.

use serde_json::{Value, json};

use crate::support::*;

const BRITTLE: &str =
    "retry: {max_retries: 0}\nbreaker: {consecutive_failures: 1, cooldown: 50ms, hold: 0s}";

fn with_hook(api: &Upstream, settings: &str, hook: &Upstream, rules: &str) -> Home {
    let alerts = format!(
        "alerts: {{channels: {{ops: {{webhook: '{}/hook?k=1'}}}}, rules: {{{rules}}}}}",
        hook.url()
    );
    Home::with_api(api, settings).setting(&alerts)
}

fn received(channel: &Upstream) -> Vec<Value> {
    channel.calls().iter().map(|call| serde_json::from_slice(&call.body).unwrap()).collect()
}

fn news(channel: &Upstream) -> Vec<String> {
    let words = |alert: &Value| {
        ["rule", "status", "severity"].map(|field| alert[field].as_str().unwrap()).join(" ")
    };
    received(channel).iter().map(words).collect()
}

#[tokio::test]
async fn an_alert_is_sent_once_as_it_fires_and_once_as_it_clears_across_a_restart() {
    let (api, hook) = (Upstream::start(status(500)), Upstream::start(ok()));
    let settings = format!("{BRITTLE}\nimpact: {{tables: [orders, refunds], sla: 6am}}");
    let proxy = with_hook(&api, &settings, &hook, "").start().await;
    proxy.get("/api/x?token=planted").header("spillway-run-id", "run-7").await;
    hook.called(1).await;
    proxy.metric_reaches("spillway_alert_firing rule=breaker_open upstream=api", 1).await;
    assert!(proxy.cli("status").await.stdout.contains("ALERT breaker_open"));

    let proxy = proxy.stop().await.start().await;
    api.reset(ok());
    proxy.get("/api/y").await;
    hook.called(2).await;
    proxy.stop().await;
    assert_eq!(news(&hook), ["breaker_open firing critical", "breaker_open resolved critical"]);
    let [firing, resolved] = &received(&hook)[..] else { unreachable!() };
    let impact = "tables: orders, refunds; sla: 6am";
    assert_has(firing, json!({"upstream": "api", "run_id": "run-7", "impact": impact}));
    assert_has(firing, json!({"next": "spillway status", "id": resolved["id"]}));
    assert!(firing["last_error"].as_str().unwrap().contains("500"));
    assert!(!firing.to_string().contains("planted"));
    assert_eq!(hook.targets()[0], "/hook?k=1");
}

#[tokio::test]
async fn a_channel_that_fails_is_tried_again_and_slows_no_request() {
    let (api, release) = (Upstream::start(status(500)), Latch::default());
    let hook = Upstream::start([status(503).header("retry-after", "0.1").until(&release), ok()]);
    let proxy = with_hook(&api, BRITTLE, &hook, "").start().await;
    proxy.get("/api/x").await;
    hook.called(1).await;
    assert!(proxy.get("/api/y").await.reason().is_some());
    release.release();
    proxy.metric_reaches("spillway_alert_notifications_total result=sent", 1).await;
    assert_eq!(news(&hook), ["breaker_open firing critical"; 2]);
}

#[tokio::test]
async fn the_dead_letter_rate_counts_requests_from_before_a_restart() {
    let (api, hook) = (Upstream::start([status(422), ok()]), Upstream::start(ok()));
    let proxy = with_hook(&api, "", &hook, "dead_letter_rate: {min_requests: 4}").start().await;
    for _ in 0..3 {
        proxy.post("/api/x").await;
    }
    let proxy = proxy.stop().await.start().await;
    assert_eq!(hook.count(), 0);
    proxy.get("/api/x").await;
    hook.called(1).await;
    assert_eq!(news(&hook), ["dead_letter_rate firing critical"]);
    assert_has(&received(&hook)[0]["counts"], json!({"requests_24h": 4, "dead_letters_24h": 1}));
}

#[tokio::test]
async fn each_other_rule_fires_on_its_own_cause() {
    let cases = [
        ("dead_letter_age firing warning", "", "dead_letter_age: {threshold: 1ms}"),
        ("budget_exhausted firing warning", "budget: {burst: 0}", ""),
        ("freshness firing info", "freshness: 1ms", "freshness: {severity: info}"),
        ("store_full firing warning", "", "store_full: {threshold: 0.0001%}"),
    ];
    for (expected, settings, rules) in cases {
        let (api, hook) = (Upstream::start(status(500)), Upstream::start(ok()));
        let proxy = with_hook(&api, settings, &hook, rules).start().await;
        proxy.get("/api/x").await;
        proxy.stop().await;
        assert_eq!(news(&hook), [expected]);
    }
}

#[tokio::test]
async fn a_store_that_refuses_entries_is_critical() {
    let (api, hook) = (Upstream::start(status(422)), Upstream::start(ok()));
    let proxy = with_hook(&api, "", &hook, "").setting("store: {max_size: 1MiB}").start().await;
    proxy.post("/api/x").body(noise(2 << 20)).await;
    hook.called(1).await;
    assert_eq!(news(&hook), ["store_full firing critical"]);
}

#[tokio::test]
async fn a_failed_job_alerts_before_it_exits_and_the_next_good_one_clears_it() {
    let hook = Upstream::start(ok());
    let home = with_hook(&Upstream::start(ok()), "", &hook, "");
    home.cli("exec -- /bin/false").await.exits(1);
    home.cli("exec -- /bin/true").await.exits(0);
    assert_eq!(
        news(&hook),
        ["pipeline_failure firing critical", "pipeline_failure resolved critical"]
    );
}

#[tokio::test]
async fn each_channel_gets_its_own_form_and_severities_and_hostile_text_stays_text() {
    let api = Upstream::start(status(500));
    let [slack, pager, quiet] = [(); 3].map(|()| Upstream::start(status(202)));
    let channels = format!(
        "alerts: {{channels: {{a: {{slack: '{}'}}, b: {{pagerduty: KEY, url: '{}'}}, \
         c: {{webhook: '{}', severities: [info]}}}}}}",
        slack.url(),
        pager.url(),
        quiet.url()
    );
    let proxy = Home::with_api(&api, BRITTLE).setting(&channels).start().await;
    proxy.get("/api/x").header("spillway-stage", "<!channel>").await;
    let home = proxy.stop().await;
    let message = received(&slack)[0].to_string();
    assert!(message.contains("&lt;!channel&gt;") && !message.contains('<'), "{message}");
    assert_has(&received(&pager)[0], json!({"routing_key": "KEY", "event_action": "trigger"}));
    assert_eq!(quiet.count(), 0);

    home.cli("alerts test").await.exits(0);
    assert_eq!([slack.count(), pager.count(), quiet.count()], [2, 3, 1]);
    quiet.reset(status(404));
    assert!(home.cli("alerts test --channel c").await.exits(1).stdout.contains("404"));
}

#[tokio::test]
async fn a_rule_cannot_name_a_channel_that_does_not_exist() {
    let home = Home::with_url("http://127.0.0.1:9", "")
        .setting("alerts: {rules: {freshness: {channels: [ops]}}}");
    home.cli("check").await.exits(2).says("alerts.rules.freshness.channels").says("ops");
}

#[tokio::test]
async fn a_job_with_far_less_than_last_weeks_volume_raises_an_alert() {
    let hook = Upstream::start(ok());
    let home = with_hook(&Upstream::start(ok()), "", &hook, "");
    home.cli("exec -- /bin/true").await.exits(0);
    home.edit_store(
        "UPDATE meta SET value = json_set(value, '$.watch.api.since', '2020-01-01',
             '$.watch.api.hours', json_object(CAST(unixepoch() / 3600 - 72 AS TEXT),
                 json_object('requests', 7000, 'stored', 0)))
         WHERE name = 'alerts'",
    );
    home.cli("exec -- /bin/true").await.exits(0);
    assert_eq!(news(&hook), ["volume_anomaly firing warning"]);
}
