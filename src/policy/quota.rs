//! Reading how much of a rate limit is left.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{HeaderMap, HeaderName};

use super::hint::{seconds, text, until};
use crate::message::list_items;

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
        let structured =
            list_items(headers, HeaderName::from_static("ratelimit")).filter_map(Self::of_item);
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
            Err(_) => seconds(crate::duration::parse(text)?.as_secs_f64()),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;
    use crate::message::headers_of;
    use crate::policy::gate::{Lane, Sign};
    use crate::policy::hint::MAX_HINT;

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

    #[test]
    fn each_line_of_the_structured_field_counts() {
        let lines = [("ratelimit", r#""day";r=50;t=30"#), ("ratelimit", r#""burst";r=0;t=1"#)];
        assert_eq!(Quota::read(&headers_of(&lines), SystemTime::now).unwrap().remaining, 0);
    }

    /// One vendor's headers, with any values.
    fn wild_headers() -> impl Strategy<Value = HeaderMap> {
        let time = fuzz::word("2030-01-01T00:00:00Z 9999-12-30T00:00:00Z 1969-12-31T23:59:59.9Z");
        let reset = prop_oneof![fuzz::number(), fuzz::duration(), fuzz::mutated(time)];
        let names = prop::sample::select([&REQUESTS[..], &TOKENS].concat());
        (names, fuzz::number(), reset, fuzz::number()).prop_map(|(names, left, reset, limit)| {
            let item = format!("a;r={limit};t={reset}");
            headers_of(&[
                (names[0], &left),
                (names[1], &reset),
                (names[2], &limit),
                ("ratelimit", &item),
            ])
        })
    }

    proptest! {
        #![proptest_config(fuzz::config(128))]

        #[test]
        fn fuzz_no_quota_closes_a_lane_for_over_an_hour(
            answers in prop::collection::vec((wild_headers(), 0..3000u64), 1..5),
        ) {
            let mut now = Instant::now();
            let mut lane = Lane::new(0, now);
            for (headers, took) in answers {
                let quota = Quota::read(&headers, SystemTime::now);
                prop_assert!(quota.is_none_or(|quota| quota.reset_in <= MAX_HINT));
                let sign = Sign { sent: now, path: 0, target: 0, throttled: false, served: true, hint: None, quota };
                now += Duration::from_millis(took);
                lane.learn(&sign, true, now);
                if let Err(until) = lane.take(0, now) {
                    prop_assert!(now < until && until <= now + Duration::from_hours(1));
                    now = until;
                    prop_assert_eq!(lane.take(0, now), Ok(()));
                }
                lane.landed(true);
            }
        }

        #[test]
        fn fuzz_a_spent_quota_is_seen_whatever_stands_beside_it(
            mut headers in wild_headers(),
            wait in 1..86_400u64,
        ) {
            headers.append("ratelimit", format!("spent;r=0;t={wait}").parse().unwrap());
            let quota = Quota::read(&headers, SystemTime::now).unwrap();
            prop_assert!(quota.remaining == 0 && quota.reset_in >= Duration::from_secs(wait));
        }
    }
}
