//! Reading how much of a rate limit is left.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;

use super::hint::{seconds, text, until};

/// A reset above this is a time since the epoch, not a wait.
const EPOCH_SECONDS: f64 = 1e9;

/// Headers for what remains, the reset, and the limit.
const REQUESTS: [[&str; 3]; 5] = [
    ["x-ratelimit-remaining", "x-ratelimit-reset", "x-ratelimit-limit"],
    ["ratelimit-remaining", "ratelimit-reset", "ratelimit-limit"],
    ["x-rate-limit-remaining", "x-rate-limit-reset", "x-rate-limit-limit"],
    ["x-ratelimit-remaining-requests", "x-ratelimit-reset-requests", "x-ratelimit-limit-requests"],
    [
        "anthropic-ratelimit-requests-remaining",
        "anthropic-ratelimit-requests-reset",
        "anthropic-ratelimit-requests-limit",
    ],
];
/// Tokens are not calls, so these count only once they are spent.
const TOKENS: [[&str; 3]; 2] = [
    ["x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens", "x-ratelimit-limit-tokens"],
    [
        "anthropic-ratelimit-tokens-remaining",
        "anthropic-ratelimit-tokens-reset",
        "anthropic-ratelimit-tokens-limit",
    ],
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quota {
    /// Calls left before the reset.
    pub remaining: u32,
    pub reset_in: Duration,
    pub limit: Option<u32>,
}

impl Quota {
    /// The tightest quota that the headers give. A malformed one is ignored.
    pub fn read(headers: &HeaderMap, wall_clock: impl Fn() -> SystemTime) -> Option<Self> {
        let is_quota = |name: &str| {
            ["x-rate", "ratelimit", "anthropic-rate"].iter().any(|start| name.starts_with(start))
        };
        headers.keys().find(|name| is_quota(name.as_str()))?;
        let now = wall_clock();
        let named = |[remaining, reset, limit]: [&str; 3]| {
            let remaining = count(text(headers, remaining)?)?;
            let reset_in = reset_in(text(headers, reset)?, headers, now)?;
            Some(Self { remaining, reset_in, limit: text(headers, limit).and_then(count) })
        };
        let spent_tokens =
            TOKENS.into_iter().filter_map(named).filter(|quota| quota.remaining == 0);
        let structured = text(headers, "ratelimit")
            .into_iter()
            .flat_map(|field| field.split(','))
            .filter_map(Self::of_item);
        (REQUESTS.into_iter().filter_map(named))
            .chain(spent_tokens.map(|quota| Self { limit: None, ..quota }))
            .chain(structured)
            .min_by_key(|quota| (quota.remaining, Duration::MAX - quota.reset_in))
    }

    /// One item of the IETF draft's field, as in `"default";r=50;t=30`.
    fn of_item(item: &str) -> Option<Self> {
        let parameter = |name| item.split(';').find_map(|part| part.trim().strip_prefix(name));
        Some(Self {
            remaining: count(parameter("r=")?)?,
            reset_in: seconds(parameter("t=")?.parse().ok()?)?,
            limit: None,
        })
    }
}

/// Some APIs write `598.0`, and some `-1` for "unknown".
fn count(text: &str) -> Option<u32> {
    text.parse::<f64>()
        .ok()
        .filter(|count| count.is_finite() && *count >= 0.0)
        .map(|count| count as u32)
}

fn reset_in(text: &str, headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let at =
        |epoch_seconds| UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(epoch_seconds).ok()?);
    match text.parse::<f64>() {
        Ok(millis) if millis > EPOCH_SECONDS * 1000.0 => until(at(millis / 1000.0)?, headers, now),
        Ok(time) if time > EPOCH_SECONDS => until(at(time)?, headers, now),
        Ok(wait) => seconds(wait),
        Err(_) => match text.parse::<jiff::Timestamp>() {
            Ok(time) => until(at(time.as_millisecond() as f64 / 1000.0)?, headers, now),
            Err(_) => seconds(humantime::parse_duration(text).ok()?.as_secs_f64()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::headers_of;

    #[test]
    fn each_vendors_form_is_read_and_nonsense_is_ignored() {
        let date = ("date", "Sun, 09 Sep 2001 01:46:50 GMT");
        let read = |names: [&str; 3], remaining, reset| {
            let quota = Quota::read(
                &headers_of(&[date, (names[0], remaining), (names[1], reset)]),
                SystemTime::now,
            );
            quota.map(|quota| (quota.remaining, quota.reset_in.as_millis()))
        };
        assert_eq!(read(REQUESTS[0], "5", "1000000012.5"), Some((5, 2500)));
        assert_eq!(read(REQUESTS[0], "5.0", "1000000012000"), Some((5, 2000)));
        assert_eq!(read(REQUESTS[1], "0", "30"), Some((0, 30_000)));
        assert_eq!(read(REQUESTS[3], "9", "6m0s"), Some((9, 360_000)));
        assert_eq!(read(REQUESTS[4], "9", "2001-09-09T01:47:00Z"), Some((9, 10_000)));
        assert_eq!(read(TOKENS[0], "0", "20ms"), Some((0, 20)));
        assert_eq!(
            read(["ratelimit", "x", ""], r#""a";r=50;t=30, "b";r=2;t=1"#, ""),
            Some((2, 1000))
        );
        for (remaining, reset) in
            [("-1", "5"), ("0", "0"), ("NaN", "5"), ("1", "1e309"), ("1", "1e300")]
        {
            assert_eq!(read(REQUESTS[0], remaining, reset), None, "{remaining} {reset}");
        }
        assert_eq!(read(TOKENS[0], "10", "1s"), None);
    }
}
