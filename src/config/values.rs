//! How each kind of value is written.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use http::StatusCode;
use ipnet::IpNet;

use super::setting::FromText;

/// Keeps all arithmetic on times far from overflow.
const LONGEST: Duration = Duration::from_hours(36_525 * 24);

/// A number, then a unit.
const WITH_UNIT: (&[&str], &str) = (&["string"], "^[0-9.]+ ?[A-Za-z]");

impl FromText for Duration {
    const SHAPE: (&[&str], &str) = WITH_UNIT;

    fn from_text(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok() {
            return Err("a duration needs a unit, as in 250ms, 5s, 2m, 1h or 7d".into());
        }
        if text.ends_with('M') {
            return Err("M could be minutes or months; write m for minutes or d for days".into());
        }
        match crate::duration::parse(&text.to_lowercase()) {
            Some(duration) if duration <= LONGEST => Ok(duration),
            Some(_) => Err("a duration is at most 100 years".into()),
            None => Err("expected a duration such as 250ms, 5s, 2m, 1h or 7d".into()),
        }
    }
}

impl FromText for ByteSize {
    const SHAPE: (&[&str], &str) = WITH_UNIT;

    fn from_text(text: &str) -> Result<Self, String> {
        if text.parse::<f64>().is_ok() {
            return Err("a size needs a unit, as in 512B, 256KiB, 10MB or 4GiB".into());
        }
        text.parse().map_err(|_| "expected a size such as 512B, 256KiB, 10MB or 4GiB".into())
    }
}

impl FromText for bool {
    const CHOICES: &[&str] = &["true", "false"];

    fn from_text(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }
}

impl FromText for u32 {
    const SHAPE: (&[&str], &str) = (&["integer", "string"], "^[0-9]+$");

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "expected a whole number, 0 or more".into())
    }
}

impl FromText for f64 {
    const SHAPE: (&[&str], &str) = (&["number", "string"], "^[0-9.]+$");

    fn from_text(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.ok_or("expected a number, 0 or more, such as 0.5".into())
    }
}

/// A part of a whole, from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Share(pub f64);

impl FromText for Share {
    fn from_text(text: &str) -> Result<Self, String> {
        let (number, whole) =
            text.strip_suffix('%').map_or((text, 1.0), |percent| (percent.trim(), 100.0));
        let share = number
            .parse()
            .ok()
            .map(|number: f64| number / whole)
            .filter(|share| (0.0..=1.0).contains(share));
        share.map(Self).ok_or("expected a share up to 1, such as 0.5 or 50%".into())
    }
}

impl FromText for String {
    fn from_text(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("must not be empty".into()) } else { Ok(text.into()) }
    }
}

impl FromText for PathBuf {
    fn from_text(text: &str) -> Result<Self, String> {
        String::from_text(text).map(Self::from)
    }
}

impl FromText for SocketAddr {
    fn from_text(text: &str) -> Result<Self, String> {
        let address = match text.strip_prefix("localhost:") {
            Some(port) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
            None => text.parse().ok(),
        };
        address.ok_or("expected an IP address and a port, such as 127.0.0.1:7420".into())
    }
}

impl FromText for IpNet {
    fn from_text(text: &str) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        network.map_err(|_| "expected a network such as 10.0.0.0/8, or an address".into())
    }
}

impl FromText for StatusCode {
    fn from_text(text: &str) -> Result<Self, String> {
        let status =
            text.parse().ok().filter(|status: &Self| (200..600).contains(&status.as_u16()));
        status.ok_or("expected an HTTP status from 200 to 599".into())
    }
}

/// Lets enums declared with `term!` be written in the file, in any letter case.
macro_rules! choices {
    ($($name:ty),*) => {$(
        impl $crate::config::FromText for $name {
            const CHOICES: &[&str] = <Self as strum::VariantNames>::VARIANTS;

            fn from_text(text: &str) -> Result<Self, String> {
                text.parse().map_err(|_| format!("expected one of {}", Self::CHOICES.join(", ")))
            }
        }
    )*};
}
pub(crate) use choices;

/// Text that cannot be printed by accident.
#[derive(Clone, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl FromText for Secret {
    const SECRET: bool = true;

    fn from_text(text: &str) -> Result<Self, String> {
        if text.contains(char::is_control) {
            return Err("must be one line, with no control characters".into());
        }
        String::from_text(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn the_longest_duration_is_the_one_that_its_error_names() {
        assert!(Duration::from_text("100 years").is_ok());
        assert_eq!(Duration::from_text("100y 1s"), Err("a duration is at most 100 years".into()));
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        /// `Spillway-Deadline` is read in this way too.
        #[test]
        fn fuzz_a_duration_can_be_added_to_the_clock(text in fuzz::duration()) {
            if let Ok(duration) = Duration::from_text(&text) {
                prop_assert!(text.contains(char::is_alphabetic));
                prop_assert!(std::time::Instant::now().checked_add(duration * 1000).is_some());
            }
        }

        #[test]
        fn fuzz_a_size_is_its_number_times_its_unit(
            number in fuzz::mutated(fuzz::number()),
            (unit, bytes) in prop::sample::select(&[("B", 1.0), ("kb", 1e3), (" MiB", 1048576.0)]),
        ) {
            let size = ByteSize::from_text(&format!("{number}{unit}"));
            if let (Ok(size), Ok(number)) = (size, number.trim().parse::<f64>()) {
                let expected = (number * bytes).min(u64::MAX as f64);
                prop_assert!((size.0 as f64 - expected).abs() <= 1.0 + expected / 1e12, "{size}");
            }
        }
    }
}
