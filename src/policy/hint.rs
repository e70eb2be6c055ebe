//! Reading how long the API asked us to wait.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{AsHeaderName, DATE, RETRY_AFTER};

/// A longer hint is read as this long.
pub const MAX_HINT: Duration = Duration::from_hours(24);

/// Retry-After or a vendor's form of it. None if there is none, or it is unreadable or past.
/// Where a gateway has added its own to the API's, the longer counts.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let longest = |name: &str, read: &dyn Fn(&str) -> Option<Duration>| {
        headers.get_all(name).iter().filter_map(|value| read(value.to_str().ok()?.trim())).max()
    };
    let millis = |name| longest(name, &|value| seconds(value.parse::<f64>().ok()? / 1000.0));
    millis("retry-after-ms").or_else(|| millis("x-ms-retry-after-ms")).or_else(|| {
        longest(RETRY_AFTER.as_str(), &|value| match value.parse() {
            Ok(number) => seconds(number),
            Err(_) => until(httpdate::parse_http_date(value).ok()?, headers, now),
        })
    })
}

pub(super) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

pub(super) fn seconds(number: f64) -> Option<Duration> {
    (number.is_finite() && number > 0.0)
        .then(|| Duration::from_secs_f64(number.min(MAX_HINT.as_secs_f64())))
}

/// The wait until `time` by the API's own clock, where the response shows it: ours may differ.
pub(super) fn until(time: SystemTime, headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let their_now = text(headers, DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    seconds(time.duration_since(their_now.unwrap_or(now)).ok()?.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;
    use crate::message::headers_of;

    fn read(headers: &[(&str, &str)]) -> Option<f64> {
        retry_after(&headers_of(headers), SystemTime::now()).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn numbers_are_read_whole_or_decimal_and_wild_ones_are_tamed() {
        let day = Some(86_400.0);
        let cases = [
            ("2.0", Some(2.0)),
            ("0.493", Some(0.493)),
            ("9999999999", day),
            ("Fri, 31 Dec 9999 23:59:59 GMT", day),
            ("Sun, 06 Nov 1994 08:49:37 GMT", None),
            ("1e309", None),
            ("NaN", None),
            ("-1", None),
            ("0", None),
            ("soon", None),
        ];
        for (value, expected) in cases {
            assert_eq!(read(&[("retry-after", value)]), expected, "{value}");
        }
    }

    #[test]
    fn a_date_is_read_against_the_responses_own_clock() {
        let date = ("date", "Sun, 06 Nov 1994 08:49:30 GMT");
        assert_eq!(read(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), date]), Some(7.0));
    }

    #[test]
    fn milliseconds_win() {
        assert_eq!(read(&[("retry-after", "1"), ("retry-after-ms", "250")]), Some(0.25));
    }

    #[test]
    fn of_repeated_hints_the_longest_counts() {
        assert_eq!(read(&["1", "soon", "30"].map(|value| ("retry-after", value))), Some(30.0));
    }

    /// A value of Retry-After, and the milliseconds that it asks for.
    fn asked() -> impl Strategy<Value = (String, u64)> {
        let date =
            |wait| httpdate::fmt_http_date(SystemTime::UNIX_EPOCH + Duration::from_secs(wait));
        prop_oneof![
            (1..200_000_000u64).prop_map(|ms| (format!("{}.{:03}", ms / 1000, ms % 1000), ms)),
            (1..200_000u64).prop_map(move |seconds| (date(seconds), seconds * 1000)),
        ]
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_a_hint_is_never_shorter_than_asked_nor_longer_than_a_day(
            (value, millis) in asked(),
            wild in fuzz::mutated(prop_oneof![fuzz::number(), asked().prop_map(|asked| asked.0)]),
        ) {
            let date = ("date", "Thu, 01 Jan 1970 00:00:00 GMT");
            let (good, bad) = (("retry-after", &*value), ("retry-after", &*wild));
            let hint = |headers: &[_]| retry_after(&headers_of(headers), SystemTime::now());
            let asked = Some(Duration::from_millis(millis).min(MAX_HINT));
            prop_assert_eq!(hint(&[good, date]), asked);
            prop_assert!((asked..=Some(MAX_HINT)).contains(&hint(&[bad, good, date])));
            prop_assert!(hint(&[("retry-after-ms", &wild), good, ("date", &wild)]) <= Some(MAX_HINT));
        }
    }
}
