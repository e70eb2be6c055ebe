//! An alert in the form that each kind of channel takes.

use serde_json::{Value, json};

use super::alert::{Alert, AlertStatus, Counts};
use crate::config::ChannelKind;

/// PagerDuty's limit is 1,024, and Slack's for a field 2,000, which escaping can multiply by five.
const MAX_SUMMARY: usize = 500;
const MAX_FIELD: usize = 380;

pub fn payload(kind: &ChannelKind, alert: &Alert) -> Value {
    match kind {
        ChannelKind::Webhook => json!(alert),
        ChannelKind::Slack => slack(alert),
        ChannelKind::PagerDuty(key) => pagerduty(key.expose(), alert),
    }
}

fn clipped(text: &str, most: usize) -> String {
    text.chars().take(most).collect()
}

fn pagerduty(key: &str, alert: &Alert) -> Value {
    if alert.status == AlertStatus::Resolved {
        return json!({"routing_key": key, "event_action": "resolve", "dedup_key": alert.id});
    }
    let runbook = alert
        .runbook
        .starts_with("http")
        .then(|| json!({"href": alert.runbook, "text": "Runbook"}));
    json!({
        "routing_key": key,
        "event_action": "trigger",
        "dedup_key": alert.id,
        "client": "Spillway",
        "links": Vec::from_iter(runbook),
        "payload": {
            "summary": clipped(&alert.summary, MAX_SUMMARY),
            "source": alert.source,
            "severity": alert.severity,
            "timestamp": alert.since,
            "component": alert.upstream.as_deref().unwrap_or("spillway"),
            "class": alert.rule,
            "custom_details": alert,
        },
    })
}

/// Nothing in it is markup, so text from a request can neither mention anyone nor become a link.
fn slack(alert: &Alert) -> Value {
    let escaped = |text: &str, most| {
        clipped(text, most).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    };
    let plain = |text: String| json!({"type": "plain_text", "text": text, "emoji": false});
    let label = match alert.status {
        AlertStatus::Firing => alert.severity.to_string().to_uppercase(),
        AlertStatus::Resolved => "RESOLVED".into(),
    };
    let headline = escaped(&format!("[{label}] {}: {}", alert.rule, alert.summary), MAX_SUMMARY);
    let context = &alert.context;
    let Counts { requests_24h, dead_letters_24h, open } = alert.counts;
    let counts =
        format!("{open} open; in 24 h, {dead_letters_24h} stored of {requests_24h} requests");
    // A section takes at most ten fields.
    let fields = [
        ("Pipeline", context.pipeline.clone()),
        ("Run", context.run_id.clone()),
        ("Stage", context.stage.clone()),
        ("Host", Some(alert.source.clone())),
        ("Last error", alert.last_error.clone()),
        ("Last success", alert.last_success.map(|at| at.to_string())),
        ("Counts", Some(counts)),
        ("Impact", alert.impact.clone()),
        ("Next", Some(alert.next.clone())),
    ];
    let mut fields: Vec<_> = fields
        .into_iter()
        .filter_map(|(name, value)| Some(plain(format!("{name}: {}", escaped(&value?, MAX_FIELD)))))
        .collect();
    // The runbook comes from the configuration, so it alone may be a link.
    let runbook = escaped(&alert.runbook, MAX_FIELD * 4);
    let runbook = if runbook.starts_with("http") {
        format!("<{runbook}|Runbook>")
    } else {
        format!("Runbook: {runbook}")
    };
    fields.push(json!({"type": "mrkdwn", "text": runbook, "verbatim": true}));
    json!({
        "text": headline,
        "mrkdwn": false,
        "parse": "none",
        "blocks": [{"type": "section", "text": plain(headline.clone()), "fields": fields}],
    })
}
