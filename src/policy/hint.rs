//! Reading how long the API asked us to wait.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use http::header::{AsHeaderName, DATE, RETRY_AFTER};

/// A longer hint is read as this long.
pub const MAX_HINT: Duration = Duration::from_hours(24);

/// Retry-After or a vendor's form of it. None if there is none, or it is unreadable or past.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let millis = |name| seconds(text(headers, name)?.parse::<f64>().ok()? / 1000.0);
    millis("retry-after-ms").or_else(|| millis("x-ms-retry-after-ms")).or_else(|| {
        let value = text(headers, RETRY_AFTER)?;
        match value.parse() {
            Ok(number) => seconds(number),
            Err(_) => until(httpdate::parse_http_date(value).ok()?, headers, now),
        }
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
    use super::*;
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
}
