//! Pacing by Retry-After alone: after a hold, release as many as were served between the last two
//! holds, then feel forward.

use std::time::{Duration, Instant};

/// Past the allowance, one more call may be in flight for each this many that are served.
const SERVED_PER_STEP: u32 = 8;
/// So that a slow API is soon back at full speed, that number also doubles in this time.
const DOUBLING: Duration = Duration::from_millis(400);
/// A period with no further hint is forgotten after this.
const REMEMBERED: Duration = Duration::from_mins(2);

pub struct Release {
    /// When the hold ends and the period begins.
    opens: Instant,
    allowance: u32,
    sent: u32,
    served: u32,
    feeling_since: Option<Instant>,
}

impl Release {
    /// The period that follows a hint, given to a call that was `sent`.
    pub fn after(current: Option<Self>, sent: Instant, opens: Instant) -> Self {
        match current {
            Some(current) if sent < current.opens => {
                Self { opens: opens.max(current.opens), ..current }
            }
            ended => {
                let allowance = ended.map_or(0, |period| period.served);
                Self { opens, allowance, sent: 0, served: 0, feeling_since: None }
            }
        }
    }

    pub fn sent(&mut self) {
        self.sent = self.sent.saturating_add(1);
    }

    /// A late answer from the last period adds to what that period is known to have served.
    pub fn served(&mut self, sent: Instant) {
        let count = if sent < self.opens { &mut self.allowance } else { &mut self.served };
        *count = count.saturating_add(1);
    }

    pub fn wait(&mut self, in_flight: u32, now: Instant) -> Option<Instant> {
        if self.sent < self.allowance {
            return None;
        }
        let since = *self.feeling_since.get_or_insert(now);
        let doublings = (now - since).div_duration_f64(DOUBLING) as u32;
        let by_success = 1 + self.served.saturating_sub(self.allowance) / SERVED_PER_STEP;
        (in_flight >= by_success.max(2u32.saturating_pow(doublings)))
            .then(|| since + DOUBLING * (doublings + 1))
    }

    pub fn is_over(&self, now: Instant) -> bool {
        now >= self.opens + REMEMBERED
    }
}
