use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::config::Policy;

struct Rig {
    breaker: Breaker,
    settings: config::Breaker,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        Self {
            breaker: Breaker::default(),
            settings: Policy::with("").breaker,
            now: Instant::now(),
        }
    }

    fn opened() -> Self {
        let rig = Self::new();
        (0..20).for_each(|_| rig.call(Health::Down));
        rig
    }

    fn admit(&self) -> Result<Ticket, Blocked> {
        self.breaker.admit(&self.settings, false, self.now)
    }

    fn end(&self, ticket: Ticket, health: Health) {
        self.breaker.record(&self.settings, ticket, health, 0, self.now);
    }

    fn call(&self, health: Health) {
        self.end(self.admit().unwrap(), health);
    }

    fn is_open(&self) -> bool {
        self.breaker.outage(&self.settings).is_some()
    }
}

#[test]
fn a_streak_opens_it_and_throttles_count_for_nothing() {
    let rig = Rig::new();
    for _ in 0..20 {
        assert!(!rig.is_open());
        rig.call(Health::NoVerdict);
        rig.call(Health::Down);
    }
    assert!(rig.is_open());
}

#[test]
fn the_retries_of_one_request_count_once() {
    let rig = Rig::new();
    let mut after = 0;
    for _ in 0..50 {
        let ticket = rig.admit().unwrap();
        rig.breaker.record(&rig.settings, ticket, Health::Down, after, rig.now);
        after = ticket.number;
    }
    assert!(!rig.is_open());
}

#[test]
fn the_failure_rate_opens_it_only_within_the_window() {
    for (gap, opens) in [(50, true), (200, false)] {
        let mut rig = Rig::new();
        for _ in 0..50 {
            assert!(!rig.is_open());
            for health in [Health::Up, Health::Down] {
                rig.now += Duration::from_millis(gap);
                rig.call(health);
            }
        }
        assert_eq!(rig.is_open(), opens);
    }
}

#[test]
fn fast_failures_among_slow_successes_leave_it_closed() {
    for seed in 0..100 {
        let (rig, mut rng) = (Rig::new(), StdRng::seed_from_u64(seed));
        let sent: Vec<_> = (0..500).map(|_| rig.admit().unwrap()).collect();
        for ticket in sent.into_iter().filter(|_| rng.random_bool(0.3)) {
            rig.end(ticket, Health::Down);
        }
        assert!(!rig.is_open(), "seed {seed}");
    }
}

#[test]
fn timeouts_open_it_in_any_order_unless_a_later_call_succeeded() {
    for recovered in [false, true] {
        let mut rig = Rig::new();
        let sent: Vec<_> = (0..20).map(|_| rig.admit().unwrap()).collect();
        rig.now += Duration::from_mins(2);
        if recovered {
            rig.call(Health::Up);
        }
        sent.into_iter().rev().for_each(|ticket| rig.end(ticket, Health::Down));
        assert_eq!(rig.is_open(), !recovered);
    }
}

#[test]
fn one_probe_goes_at_a_time_and_one_with_no_verdict_frees_its_place() {
    let mut rig = Rig::opened();
    assert!(rig.admit().is_err());
    rig.now += rig.settings.cooldown;
    let probe = rig.admit().unwrap();
    assert_eq!(rig.admit().unwrap_err().next_probe, None);
    rig.end(probe, Health::NoVerdict);
    rig.call(Health::Up);
    rig.call(Health::Down);
    assert!(!rig.is_open());
}

#[test]
fn requests_wait_only_while_a_probe_falls_within_the_hold() {
    let mut rig = Rig::opened();
    let hold_ends = rig.now + rig.settings.hold;
    for _ in 0..4 {
        assert_eq!(rig.admit().unwrap_err().wait_until, Some(hold_ends));
        rig.now += rig.settings.cooldown;
        rig.call(Health::Down);
    }
    assert_eq!(rig.admit().unwrap_err().wait_until, None);
    assert!(rig.breaker.admit(&rig.settings, true, rig.now).is_ok(), "a replay may probe");
}

#[test]
fn a_warning_from_the_fleet_shortens_the_streak_for_a_while() {
    for (later, opens) in [(1, true), (11, false)] {
        let mut rig = Rig::new();
        rig.breaker.warn_until(rig.now + Duration::from_secs(10));
        rig.now += Duration::from_secs(later);
        (0..3).for_each(|_| rig.call(Health::Down));
        assert_eq!(rig.is_open(), opens);
    }
}
