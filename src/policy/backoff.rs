//! How long to wait before a retry.

use std::time::Duration;

use rand::{Rng, RngExt};

use crate::config::{Jitter, Retry};

/// The wait before retry `n`, counted from 0.
pub fn backoff(retry: &Retry, n: u32, rng: &mut impl Rng) -> Duration {
    let doubled = retry.base_delay.saturating_mul(2u32.saturating_pow(n));
    let delay = doubled.min(retry.max_delay);
    match retry.jitter {
        Jitter::Full => delay.mul_f64(rng.random()),
        Jitter::Additive => delay + retry.base_delay.mul_f64(rng.random()),
        Jitter::Proportional => delay.mul_f64(0.5 + rng.random::<f64>()),
        Jitter::None => delay,
    }
}

/// The wait that the API asked for, and a little more, so that its callers do not return as one.
pub fn after_hint(hint: Duration, rng: &mut impl Rng) -> Duration {
    hint + (hint / 20).min(Duration::from_millis(250)).mul_f64(rng.random_range(0.2..1.0))
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng};

    use super::*;
    use crate::config::Policy;

    #[test]
    fn each_jitter_fills_its_range_below_and_at_the_cap() {
        let mut rng = StdRng::seed_from_u64(1);
        for (n, d) in [(0, 1.0), (3, 8.0), (6, 60.0), (u32::MAX, 60.0)] {
            let ranges = [
                ("full", 0.0, d),
                ("additive", d, d + 1.0),
                ("proportional", 0.5 * d, 1.5 * d),
                ("none", d, d),
            ];
            for (jitter, low, high) in ranges {
                let retry = Policy::with(&format!("retry: {{jitter: {jitter}}}")).retry;
                let mut waits: Vec<_> = (0..500).map(|_| backoff(&retry, n, &mut rng)).collect();
                waits.sort();
                let (least, most) = (waits[0].as_secs_f64(), waits[499].as_secs_f64());
                assert!(low <= least && most <= high, "{jitter} {n}: {least} to {most}");
                assert!(most - least >= 0.9 * (high - low), "{jitter} {n}: {least} to {most}");
            }
        }
    }

    #[test]
    fn jitter_is_added_to_a_hint_and_never_taken_off() {
        let mut rng = StdRng::seed_from_u64(2);
        for hint in (0..2000).map(|n| Duration::from_millis(n * n)) {
            let wait = after_hint(hint, &mut rng);
            assert!(hint <= wait && wait <= hint + Duration::from_millis(250));
        }
    }
}
