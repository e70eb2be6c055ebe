//! Pacing by bare 429s: find the rate at which they stop, and keep testing it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Sign, Spacing};

const RECENT: usize = 24;
/// Pacing starts with this many throttles among the recent answers. Starting at the first would
/// slow an API that throttles 2% of calls at random.
const TO_START: usize = 8;
/// A throttle cuts the rate only if there was another within this many answers.
const CLOSE: usize = 12;
const FIRST_RATE: f64 = 20.0;
const LEAST_RATE: f64 = 0.1;
/// While searching, each success adds this, which doubles the rate about twice a second.
const SEARCH_GAIN: f64 = 1.5;
/// A cut aims at this share of the rate that was served.
const MARGIN: f64 = 0.95;
/// It keeps between these shares of the old rate.
const LEAST_CUT: f64 = 0.95;
const DEEPEST_CUT: f64 = 0.75;
const DEEPEST_FIRST_CUT: f64 = 0.25;
/// After a cut the rate grows by this share a second, and faster the longer nothing is throttled.
const GROWTH: f64 = 0.015;
const GROWTH_QUICKENS: Duration = Duration::from_secs(5);
/// At high rates it grows by this share with each success, which outruns random throttles.
const GROWTH_PER_CALL: f64 = 0.0006;
/// Throttles in a row mean a window that is spent: calls then slow down, to this gap.
const LONGEST_GAP: Duration = Duration::from_secs(4);
/// Pacing ends after this long with no need for it.
const LET_GO: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct RatePace {
    recent: VecDeque<Answer>,
    last_throttle: Option<Instant>,
    pace: Option<Pace>,
}

struct Answer {
    target: u64,
    sent: Instant,
    throttled: bool,
    /// Whether it is a throttle that says something about the rate.
    counts: bool,
}

struct Pace {
    per_second: f64,
    spacing: Spacing,
    /// Until the first cut, the rate is still being searched for.
    is_searching: bool,
    cut_at: Instant,
    served_since_cut: u32,
    throttles_in_a_row: u32,
}

impl RatePace {
    pub fn per_second(&self) -> Option<f64> {
        self.pace.as_ref().map(|pace| pace.per_second)
    }

    pub fn wait(&self, now: Instant) -> Option<Instant> {
        self.pace.as_ref()?.spacing.next(now)
    }

    pub fn sent(&mut self, now: Instant) {
        if let Some(pace) = &mut self.pace {
            pace.spacing.take(Duration::from_secs_f64(1.0 / pace.per_second), now);
        }
    }

    pub fn learn(&mut self, sign: &Sign, now: Instant) {
        let counts = sign.throttled && !self.is_always_throttled(sign.target);
        let cut_at = self.pace.as_ref().map_or(now, |pace| pace.cut_at);
        let is_close = self
            .recent
            .iter()
            .rev()
            .take(CLOSE)
            .any(|answer| answer.counts && answer.sent > cut_at);
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(Answer {
            target: sign.target,
            sent: sign.sent,
            throttled: sign.throttled,
            counts,
        });
        if sign.throttled {
            self.last_throttle = Some(now);
        }
        match &mut self.pace {
            Some(pace) if now > pace.cut_at + LET_GO && pace.throttles_in_a_row == 0 => {
                self.pace = None
            }
            Some(pace) if !sign.throttled => pace.served(now),
            // Calls sent before the last cut have not felt it.
            Some(pace) if counts && sign.sent > pace.cut_at => pace.throttled(is_close, now),
            None if counts
                && self.recent.iter().filter(|answer| answer.counts).count() >= TO_START =>
            {
                self.pace = Some(Pace {
                    per_second: FIRST_RATE,
                    spacing: Spacing::default(),
                    is_searching: true,
                    cut_at: now,
                    served_since_cut: 0,
                    throttles_in_a_row: 0,
                });
            }
            _ => {}
        }
    }

    /// One URL that is always throttled says nothing about the rest, so it counts only once.
    fn is_always_throttled(&self, target: u64) -> bool {
        let mut answers = self.recent.iter().filter(|answer| answer.target == target).peekable();
        answers.peek().is_some() && answers.all(|answer| answer.throttled)
    }

    /// Forgets what has expired, and says whether nothing is left.
    pub fn is_idle(&mut self, now: Instant) -> bool {
        if self.last_throttle.is_some_and(|at| now > at + LET_GO) {
            *self = Self::default();
        }
        self.last_throttle.is_none()
    }
}

impl Pace {
    fn served(&mut self, now: Instant) {
        self.throttles_in_a_row = 0;
        self.served_since_cut += 1;
        let quickening = 1.0 + (now - self.cut_at).div_duration_f64(GROWTH_QUICKENS).powi(4);
        let gain = (GROWTH * quickening).max(GROWTH_PER_CALL * self.per_second);
        self.per_second =
            (self.per_second + if self.is_searching { SEARCH_GAIN } else { gain }).min(1e6);
    }

    fn throttled(&mut self, is_close: bool, now: Instant) {
        self.throttles_in_a_row += 1;
        if self.throttles_in_a_row > 1 {
            let gap = 2f64.powi(self.throttles_in_a_row.min(30) as i32 - 1) / self.per_second;
            self.spacing.delay_until(now + Duration::from_secs_f64(gap).min(LONGEST_GAP));
        }
        if !is_close || self.served_since_cut == 0 {
            return;
        }
        // The API's allowance was spent at the last cut and is spent now, so what it served in
        // between is its rate.
        let served =
            f64::from(self.served_since_cut) / (now - self.cut_at).as_secs_f64().max(0.001);
        let deepest = if self.is_searching { DEEPEST_FIRST_CUT } else { DEEPEST_CUT };
        self.per_second = (served * MARGIN)
            .clamp(self.per_second * deepest, self.per_second * LEAST_CUT)
            .max(LEAST_RATE);
        self.is_searching = false;
        self.cut_at = now;
        self.served_since_cut = 0;
    }
}
