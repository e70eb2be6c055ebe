//! Wall-clock time, for what must outlive the process.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::{Timestamp, civil, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch. RFC 3339 as text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub i64);

impl Stamp {
    pub fn now() -> Self {
        Self(Timestamp::now().as_millisecond())
    }

    /// The time from `earlier` to this one, or zero if it is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

/// Rounded up, so that a stored wait never ends early.
fn millis(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Stamp {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Stamp {
    type Output = Self;
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nearest = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        let time = Timestamp::from_millisecond(self.0).unwrap_or(nearest);
        write!(f, "{time:.3}")
    }
}

impl FromStr for Stamp {
    type Err = String;

    /// Reads RFC 3339, a date or time in UTC, or an age such as `2h`.
    fn from_str(text: &str) -> Result<Self, String> {
        let in_utc = || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
        match text.parse().or_else(|_| in_utc()) {
            Ok(time) => Ok(Self(Timestamp::as_millisecond(time))),
            Err(_) => crate::duration::parse(text).map(|age| Self::now() - age).ok_or_else(|| {
                "expected an age such as 2h, a date such as 2027-01-31, or an RFC 3339 time".into()
            }),
        }
    }
}

impl Serialize for Stamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Stamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn an_age_older_than_the_calendar_is_written_as_its_first_day() {
        assert_eq!("20000y".parse::<Stamp>().unwrap().to_string(), "-009999-01-02T01:59:59.000Z");
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        /// The command line sends its filters to the admin API as text.
        #[test]
        fn fuzz_a_stamp_keeps_its_place_in_time_as_text(
            text in prop_oneof![
                fuzz::duration(),
                fuzz::mutated(fuzz::word("2027-01-31 9999-12-31T23:59:60Z 0000-01-01T00:00:00.5+14:00")),
            ],
            other in 0..4_000_000_000_000_i64,
        ) {
            let Ok(stamp) = text.parse::<Stamp>() else { return Ok(()) };
            let sent: Stamp = stamp.to_string().parse().unwrap();
            prop_assert_eq!(sent.cmp(&Stamp(other)), stamp.cmp(&Stamp(other)));
            prop_assert!(sent == stamp || stamp.0.unsigned_abs() > 250_000_000_000_000);
        }
    }
}
