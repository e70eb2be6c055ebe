//! Telling a broken pipeline from bad records: nearly all recent writes are rejected.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::config;

const THRESHOLD: f64 = 0.9;
const WINDOW: u32 = 50;
const PASSES_TO_END: u32 = 5;

#[derive(Default)]
pub struct FailFast {
    /// While no rejection is recent, a write that passes takes no lock.
    any_rejected: AtomicBool,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    /// Whether each write was rejected, since the first that was.
    writes: VecDeque<bool>,
    rejected: usize,
    passes_in_a_row: u32,
    is_on: bool,
}

impl FailFast {
    pub fn is_on(&self) -> bool {
        self.any_rejected.load(Relaxed) && self.recent.lock().is_on
    }

    pub fn record(&self, settings: &config::FailFast, is_rejected: bool) {
        if !is_rejected && !self.any_rejected.load(Relaxed) {
            return;
        }
        let window = settings.window.unwrap_or(WINDOW).max(1) as usize;
        let recent = &mut *self.recent.lock();
        recent.writes.push_back(is_rejected);
        recent.rejected += usize::from(is_rejected);
        while recent.writes.len() > window {
            recent.rejected -= usize::from(recent.writes.pop_front() == Some(true));
        }
        recent.passes_in_a_row = if is_rejected { 0 } else { recent.passes_in_a_row + 1 };
        let enough = settings.threshold.map_or(THRESHOLD, |share| share.0) * window as f64;
        if settings.enabled == Some(false)
            || (recent.is_on && recent.passes_in_a_row >= PASSES_TO_END)
            || (!recent.is_on && recent.rejected == 0)
        {
            *recent = Recent::default();
        } else if is_rejected && recent.writes.len() == window && recent.rejected as f64 >= enough {
            recent.is_on = true;
        }
        self.any_rejected.store(!recent.writes.is_empty(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_starts_when_nearly_all_are_rejected_and_ends_when_some_pass() {
        let settings = config::FailFast { enabled: None, threshold: None, window: None };
        let state = FailFast::default();
        let after = |writes: &[bool]| {
            writes.iter().for_each(|is_rejected| state.record(&settings, *is_rejected));
            state.is_on()
        };
        assert!(!after(&[true, true, true, false].repeat(100)));
        assert!(after(&[true; 50]));
        assert!(after(&[false, false, true].repeat(20)));
        assert!(!after(&[false; 5]));
        assert!(!after(&[true; 49]));
    }
}
