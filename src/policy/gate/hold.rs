//! Holds: times before which the API has asked not to be called.

use std::time::{Duration, Instant};

use super::Spacing;

/// A longer hint may concern one resource only, so it holds only its own path.
const LONG: Duration = Duration::from_mins(1);
/// However long the hint, one request may ask again after this.
pub const ASK_AGAIN: Duration = Duration::from_hours(1);
/// The time that such a request has to itself.
const ASKING: Duration = Duration::from_secs(30);
/// For this long after a hold, those who waited leave one by one, so that they arrive in order.
const RELEASING: Duration = Duration::from_millis(250);
const RELEASE_GAP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
struct Hold {
    since: Instant,
    until: Instant,
    ask_at: Instant,
}

impl Hold {
    fn extend(hold: Option<Self>, wait: Duration, now: Instant) -> Self {
        let until = hold.map_or(now + wait, |hold| hold.until.max(now + wait));
        Self { since: now, until, ask_at: now + ASK_AGAIN }
    }

    fn ends(self, now: Instant) -> Option<Instant> {
        Some(self.until.min(self.ask_at)).filter(|ends| now < *ends)
    }

    fn sent(&mut self, now: Instant) {
        if now < self.until {
            self.ask_at = now + ASKING;
        }
    }
}

#[derive(Default)]
pub struct Holds {
    all: Option<Hold>,
    path: Option<(u64, Hold)>,
    released: Spacing,
}

impl Holds {
    /// Returns whether it holds every path.
    pub fn add(&mut self, hint: Duration, path: u64, is_quota_spent: bool, now: Instant) -> bool {
        let earlier = self.path.filter(|(_, hold)| now < hold.until);
        let is_wide = self.all.is_some_and(|hold| hold.until > now + LONG);
        // The margin is for a hint of exactly a minute, with its jitter.
        if hint > LONG + RELEASING
            && !is_quota_spent
            && !is_wide
            && earlier.is_none_or(|(held, _)| held == path)
        {
            self.path = Some((path, Hold::extend(earlier.map(|(_, hold)| hold), hint, now)));
            return false;
        }
        self.all = Some(Hold::extend(self.all, hint, now));
        true
    }

    /// A call sent during a hold has been served: the API has changed its mind.
    pub fn served(&mut self, path: u64, sent: Instant) {
        let is_answered = |hold: &Hold| sent >= hold.since + ASK_AGAIN;
        self.all.take_if(|hold| is_answered(hold));
        self.path.take_if(|(held, hold)| *held == path && is_answered(hold));
    }

    pub fn on_all(&self, now: Instant) -> Option<Instant> {
        self.all?.ends(now)
    }

    pub fn on_path(&self, path: u64, now: Instant) -> Option<Instant> {
        self.of_path(path)?.ends(now)
    }

    fn of_path(&self, path: u64) -> Option<Hold> {
        self.path.filter(|(held, _)| *held == path).map(|(_, hold)| hold)
    }

    /// Whether a hold on this path is too recent for any request to ask again.
    pub fn is_firm(&self, path: u64, now: Instant) -> bool {
        let is_firm = |hold: Hold| now < hold.until.min(hold.since + ASK_AGAIN);
        self.all.is_some_and(is_firm) || self.of_path(path).is_some_and(is_firm)
    }

    pub fn spacing(&self, now: Instant) -> Option<Instant> {
        self.released.next(now)
    }

    pub fn sent(&mut self, path: u64, now: Instant) {
        if let Some((held, hold)) = &mut self.path
            && *held == path
        {
            hold.sent(now);
        }
        if let Some(hold) = self.all.as_mut().filter(|hold| now < hold.until + RELEASING) {
            hold.sent(now);
            self.released.take(RELEASE_GAP, now);
        }
    }

    /// Forgets what has expired, and says whether nothing is left.
    pub fn is_idle(&mut self, now: Instant) -> bool {
        self.all.take_if(|hold| now >= hold.until + RELEASING);
        self.path.take_if(|(_, hold)| now >= hold.until);
        self.all.is_none() && self.path.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_hint_spreads_with_a_second_path_and_is_questioned_after_an_hour() {
        let (mut holds, now, day) = (Holds::default(), Instant::now(), Duration::from_hours(24));
        holds.add(day, 1, false, now);
        assert_eq!(
            (holds.on_path(1, now), holds.on_path(2, now), holds.on_all(now)),
            (Some(now + ASK_AGAIN), None, None)
        );
        holds.add(day, 2, false, now);
        assert_eq!(holds.on_all(now), Some(now + ASK_AGAIN));

        let later = now + ASK_AGAIN;
        assert_eq!(holds.on_all(later), None);
        holds.sent(2, later);
        assert!(holds.on_all(later).is_some(), "only one asks");
        holds.served(2, later);
        assert_eq!(holds.on_all(later), None);
    }
}
