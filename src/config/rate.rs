//! A rate such as `100/s`.

use std::time::Duration;

use super::setting::FromText;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub per_second: f64,
}

impl Rate {
    pub fn interval(self) -> Duration {
        Duration::from_secs_f64(1.0 / self.per_second)
    }
}

impl FromText for Rate {
    fn from_text(text: &str) -> Result<Self, String> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let period = period.trim().to_lowercase();
            let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
            let period = Duration::from_text(&format!("{one}{period}")).ok()?;
            let per_second = count.trim().parse::<f64>().ok()? / period.as_secs_f64();
            (1e-8..=1e9).contains(&per_second).then_some(Self { per_second })
        };
        parse()
            .ok_or("expected a rate above zero, such as 100/s, 1200/min, 5000/h or 100/10s".into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn a_period_is_not_misread_for_lack_of_a_leading_zero() {
        assert_eq!(Rate::from_text("100/0.5s"), Ok(Rate { per_second: 200.0 }));
        assert!(Rate::from_text("100/.5s").is_err());
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_a_rate_is_its_count_over_its_period(
            count in fuzz::mutated(fuzz::number()),
            periods in prop::option::of(fuzz::number()),
            (unit, seconds) in prop::sample::select(&[("ms", 0.001), ("S", 1.0), ("min", 60.0), ("d", 86400.0)]),
        ) {
            let text = format!("{count}/{}{unit}", periods.as_deref().unwrap_or(""));
            let Ok(rate) = Rate::from_text(&text) else { return Ok(()) };
            let periods: f64 = periods.map_or(1.0, |periods| periods.parse().unwrap());
            let expected = count.trim().parse::<f64>().unwrap() / (periods * seconds);
            prop_assert!((rate.per_second / expected - 1.0).abs() < 1e-9, "{rate:?}");
            prop_assert!(!rate.interval().is_zero());
        }
    }
}
