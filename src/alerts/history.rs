//! What an upstream has done in the last eight days, by the hour.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::stamp::Stamp;

/// The last day, and the week before it.
const KEPT_HOURS: i64 = 8 * 24;
const WEEK: Duration = Duration::from_hours(7 * 24);
/// Events this far apart are separate spells.
const SPELL_ENDS: Duration = Duration::from_mins(5);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct History {
    pub since: Stamp,
    pub last_success: Option<Stamp>,
    pub refused_retries: Spell,
    pub warnings: Spell,
    pub last_warning: Option<String>,
    /// Fields that the schema does not name, and when each was last seen.
    pub unnamed_fields: BTreeMap<String, Stamp>,
    /// By hours since the epoch.
    hours: BTreeMap<i64, Hour>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Hour {
    pub requests: u64,
    pub stored: u64,
}

/// Counts events until there is a pause.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spell {
    count: u64,
    last: Stamp,
}

impl Spell {
    pub fn add(&mut self, count: u64, now: Stamp) {
        if count > 0 {
            *self = Self { count: self.count(now) + count, last: now };
        }
    }

    pub fn count(&self, now: Stamp) -> u64 {
        if now.since(self.last) < SPELL_ENDS { self.count } else { 0 }
    }
}

impl History {
    pub fn new(now: Stamp) -> Self {
        Self {
            since: now,
            last_success: None,
            refused_retries: Spell::default(),
            warnings: Spell::default(),
            last_warning: None,
            unnamed_fields: BTreeMap::new(),
            hours: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, more: Hour, now: Stamp) {
        let hour = self.hours.entry(hour_of(now)).or_default();
        hour.requests += more.requests;
        hour.stored += more.stored;
        self.hours.retain(|hour, _| *hour >= hour_of(now) - KEPT_HOURS);
    }

    /// With the hour that it starts in, so that a daily job is not missed by minutes.
    pub fn last_day(&self, now: Stamp) -> Hour {
        self.sum(hour_of(now) - 24..=i64::MAX)
    }

    /// Requests a day in the week before the last day, once there is a week of history.
    pub fn daily_average(&self, now: Stamp) -> Option<f64> {
        let known_for = now.since(self.since);
        let days = (known_for.as_secs_f64() / 86_400.0 - 1.0).min(7.0);
        let before = self.sum(hour_of(now) - KEPT_HOURS..=hour_of(now) - 25);
        (known_for >= WEEK).then(|| before.requests as f64 / days)
    }

    fn sum(&self, hours: RangeInclusive<i64>) -> Hour {
        let mut sum = Hour::default();
        for (_, hour) in self.hours.range(hours) {
            sum.requests += hour.requests;
            sum.stored += hour.stored;
        }
        sum
    }
}

/// Hours since the epoch.
fn hour_of(time: Stamp) -> i64 {
    time.0 / 3_600_000
}
