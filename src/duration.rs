//! Reading a duration such as `1h30m`.

use std::time::Duration;

/// humantime panics on a sum that just overflows, so it is given one term at a time.
#[expect(clippy::disallowed_methods)]
pub fn parse(text: &str) -> Option<Duration> {
    let (mut sum, mut rest) = (Duration::ZERO, text);
    loop {
        let unit = rest.find(char::is_alphabetic)?;
        let after = rest[unit..].trim_start_matches(char::is_alphabetic);
        sum =
            sum.checked_add(humantime::parse_duration(&rest[..rest.len() - after.len()]).ok()?)?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    #[test]
    fn terms_add_up_and_an_overflow_is_refused() {
        assert_eq!(parse("1h 30 m0.5s"), Some(Duration::from_millis(5_400_500)));
        for text in ["18446744073709551615s1000ms", "18446744073709551615.5s0.5s", "1s5", "s", ""] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_a_printed_duration_reads_back(duration: Duration, wild in fuzz::duration()) {
            for duration in parse(&wild).into_iter().chain([duration]) {
                let printed = humantime::format_duration(duration).to_string();
                prop_assert_eq!(parse(&printed), Some(duration));
            }
        }
    }
}
