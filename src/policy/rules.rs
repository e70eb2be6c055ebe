//! Matching an answer against rules.

use std::cell::LazyCell;

use http::header::CONTENT_TYPE;
use http::response::Parts;
use serde_json::Value;

use crate::config::{Pointer, Policy, Rule, Text};
use crate::message::encoding::decode;

/// A compressed body is read up to this many times `retry.buffer_response`.
const MAX_INFLATION: u64 = 4;

pub fn first_match<'a>(
    policy: &'a Policy,
    head: &Parts,
    whole_body: Option<&[u8]>,
) -> Option<&'a Rule> {
    let json = LazyCell::new(|| {
        let limit = policy.retry.buffer_response.0.saturating_mul(MAX_INFLATION) as usize;
        serde_json::from_slice::<Value>(&decode(&head.headers, whole_body?, limit)?.bytes).ok()
    });
    let has = |(Pointer(path), wanted): &(Pointer, Text)| {
        json.as_ref().is_some_and(|json| holds(json, path, wanted))
    };
    policy.rules.0.iter().find(|rule| matches_head(rule, head) && rule.json.iter().all(has))
}

/// Whether a rule has to look inside this answer. A stream of JSON values is never waited for.
pub fn need_body(policy: &Policy, head: &Parts) -> bool {
    let is_json = || {
        let kind =
            super::hint::text(&head.headers, CONTENT_TYPE).unwrap_or_default().to_lowercase();
        let kind = kind.split(';').next().unwrap_or_default().trim();
        kind.ends_with("/json") || kind.ends_with("+json")
    };
    policy.rules.0.iter().any(|rule| !rule.json.is_empty() && matches_head(rule, head)) && is_json()
}

fn matches_head(rule: &Rule, head: &Parts) -> bool {
    (rule.status.is_empty() || rule.status.contains(&head.status))
        && rule.header.iter().all(|(name, Text(wanted))| {
            head.headers.get_all(name).iter().any(|value| {
                wanted == "*" || value.as_bytes().eq_ignore_ascii_case(wanted.as_bytes())
            })
        })
}

fn holds(value: &Value, path: &[String], wanted: &Text) -> bool {
    let Some((step, rest)) = path.split_first() else {
        return match (value, wanted.0.as_str()) {
            (value, "*") => !value.is_null(),
            (Value::String(text), wanted) => text == wanted,
            (value, wanted) => {
                serde_json::from_str::<Value>(wanted).is_ok_and(|wanted| *value == wanted)
            }
        };
    };
    let below = |value| holds(value, rest, wanted);
    match (value, step.as_str()) {
        (Value::Array(items), "*") => items.iter().any(below),
        (Value::Object(members), "*") => members.values().any(below),
        (Value::Array(items), index) => {
            index.parse().ok().and_then(|index: usize| items.get(index)).is_some_and(below)
        }
        (value, name) => value.get(name).is_some_and(below),
    }
}
