//! The circuit breaker.
//!
//! Each attempt takes a numbered ticket as it is sent, and only those that do not succeed are
//! written down. So an attempt under way looks like a success: it ends a streak and lowers the
//! rate, however fast the failures around it return. It also keeps locks off the healthy path.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config;

/// The window moves in this many steps.
const SLICES: u32 = 10;
/// Attempts remembered for the streak, at the least.
const MAX_MARKS: usize = 4096;
/// The streak that is enough while another proxy has found the upstream down.
const STREAK_WHEN_WARNED: u32 = 3;

/// What an attempt says about the upstream.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Health {
    Up,
    Down,
    /// A throttle, or an attempt that was cancelled.
    NoVerdict,
}

/// Leave to make one attempt, to be handed to `Breaker::record`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ticket {
    pub number: u64,
    probe: bool,
}

/// Why no call may go now.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Blocked {
    /// None while a probe is under way.
    pub next_probe: Option<Instant>,
    /// The end of `hold`, where a request may still wait for the breaker to close.
    pub wait_until: Option<Instant>,
}

/// The state of a breaker that is open.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Outage {
    pub since: Instant,
    /// None while a probe is under way.
    pub next_probe: Option<Instant>,
}

impl Outage {
    /// Whether it may yet end within `hold`, so that requests wait for it.
    pub fn is_blip(self, settings: &config::Breaker, now: Instant) -> bool {
        self.next_probe.unwrap_or(now).max(now) < self.since + settings.hold
    }

    fn blocks(self, settings: &config::Breaker, now: Instant) -> Option<Blocked> {
        let wait_until = self.is_blip(settings, now).then(|| self.since + settings.hold);
        let next_probe = self.next_probe;
        next_probe.is_none_or(|at| now < at).then_some(Blocked { next_probe, wait_until })
    }
}

#[derive(Default)]
pub struct Breaker {
    open: AtomicBool,
    last_ticket: AtomicU64,
    last_success: AtomicU64,
    last_trouble: AtomicU64,
    /// When the newest slice ends, in nanoseconds from `epoch`.
    slice_ends: AtomicU64,
    epoch: OnceLock<Instant>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    outage: Option<Outage>,
    /// Attempts up to this one belong to an outage that is over.
    forgiven: u64,
    warned_until: Option<Instant>,
    marks: BTreeMap<u64, Mark>,
    slices: VecDeque<Slice>,
}

#[derive(Clone, Copy)]
enum Mark {
    /// With the ticket of the same request's previous failure, or 0.
    Failed {
        after: u64,
    },
    NoVerdict,
}

struct Slice {
    start: Instant,
    first_ticket: u64,
    failed: u64,
    no_verdict: u64,
}

impl Breaker {
    /// Lets a call through, as the probe if one is due or `probe_now` asks for it.
    pub fn admit(
        &self,
        settings: &config::Breaker,
        probe_now: bool,
        now: Instant,
    ) -> Result<Ticket, Blocked> {
        let mut probe = false;
        if settings.enabled
            && self.open.load(Relaxed)
            && let Some(outage) = &mut self.record.lock().outage
        {
            if let Some(blocked) = outage.blocks(settings, now)
                && !(probe_now && outage.next_probe.is_some())
            {
                return Err(blocked);
            }
            outage.next_probe = None;
            probe = true;
        }
        self.advance_window(settings, now);
        Ok(Ticket { number: self.last_ticket.fetch_add(1, Relaxed) + 1, probe })
    }

    /// What `admit` would refuse with, without taking the probe's place.
    pub fn blocked(&self, settings: &config::Breaker, now: Instant) -> Option<Blocked> {
        self.outage(settings)?.blocks(settings, now)
    }

    /// None while it is closed, which takes no lock to tell.
    pub fn outage(&self, settings: &config::Breaker) -> Option<Outage> {
        if settings.enabled && self.open.load(Relaxed) { self.record.lock().outage } else { None }
    }

    /// Another proxy has found the upstream down. That may be its own network's fault, so this
    /// breaker still looks for itself, but opens sooner.
    pub fn warn_until(&self, until: Instant) {
        self.record.lock().warned_until = Some(until);
    }

    /// The ticket of the latest attempt that has ended, if that was a success.
    pub fn proof_of_health(&self) -> Option<u64> {
        Some(self.last_success.load(Relaxed))
            .filter(|success| *success > self.last_trouble.load(Relaxed))
    }

    /// Records how an attempt ended, and says whether the breaker's state changed. `after` is the
    /// ticket of the same request's previous failure, or 0.
    pub fn record(
        &self,
        settings: &config::Breaker,
        ticket: Ticket,
        health: Health,
        after: u64,
        now: Instant,
    ) -> bool {
        let latest = if health == Health::Up { &self.last_success } else { &self.last_trouble };
        latest.fetch_max(ticket.number, Relaxed);
        if !ticket.probe && (health == Health::Up || !settings.enabled) {
            return false;
        }
        let record = &mut *self.record.lock();
        match (&mut record.outage, health) {
            (Some(_), _) if !ticket.probe => return false,
            (Some(outage), Health::Down) => outage.next_probe = Some(now + settings.cooldown),
            (Some(outage), Health::NoVerdict) => outage.next_probe = Some(now),
            (Some(_), Health::Up) => {
                *record = Record { forgiven: ticket.number, ..Record::default() };
                self.slice_ends.store(0, Relaxed);
            }
            (None, Health::Down) if ticket.number > record.forgiven => {
                record.mark(settings, ticket.number, Mark::Failed { after });
                if !self.should_open(record, settings, ticket, now) {
                    return false;
                }
                let next_probe = Some(now + settings.cooldown);
                record.outage = Some(Outage { since: now, next_probe });
            }
            (None, Health::NoVerdict) => {
                record.mark(settings, ticket.number, Mark::NoVerdict);
                return false;
            }
            (None, _) => return false,
        }
        self.open.store(record.outage.is_some(), Relaxed);
        true
    }

    /// Whether the failure of `ticket`, which has been marked, is one too many.
    fn should_open(
        &self,
        record: &Record,
        settings: &config::Breaker,
        ticket: Ticket,
        now: Instant,
    ) -> bool {
        let mut enough = settings.consecutive_failures;
        if record.warned_until.is_some_and(|until| now < until) {
            enough = enough.min(STREAK_WHEN_WARNED);
        }
        record.streak(ticket.number, self.last_success.load(Relaxed)) >= enough as usize
            || record.rate_exceeded(settings, self.last_ticket.load(Relaxed), now)
    }

    fn advance_window(&self, settings: &config::Breaker, now: Instant) {
        let elapsed = now.duration_since(*self.epoch.get_or_init(|| now));
        let nanos = |duration: Duration| duration.as_nanos() as u64;
        if nanos(elapsed) < self.slice_ends.load(Relaxed) {
            return;
        }
        self.slice_ends.store(nanos(elapsed + settings.window / SLICES), Relaxed);
        let slices = &mut self.record.lock().slices;
        slices.retain(|slice| now < slice.start + settings.window);
        let first_ticket = self.last_ticket.load(Relaxed) + 1;
        slices.push_back(Slice { start: now, first_ticket, failed: 0, no_verdict: 0 });
    }
}

impl Record {
    fn mark(&mut self, settings: &config::Breaker, ticket: u64, mark: Mark) {
        self.marks.insert(ticket, mark);
        if self.marks.len() > MAX_MARKS.max(settings.consecutive_failures as usize * 4) {
            self.marks.pop_first();
        }
        if let Some(slice) = self.slices.iter_mut().rfind(|slice| slice.first_ticket <= ticket) {
            match mark {
                Mark::Failed { .. } => slice.failed += 1,
                Mark::NoVerdict => slice.no_verdict += 1,
            }
        }
    }

    /// The requests that failed in the unbroken run of tickets around `ticket`. A run that a later
    /// success has followed is history.
    fn streak(&self, ticket: u64, last_success: u64) -> usize {
        if ticket < last_success {
            return 0;
        }
        let marked = |number: &u64| self.marks.contains_key(number);
        let first = (0..=ticket).rev().take_while(marked).last().unwrap_or(ticket);
        let run = (first..).map_while(|number| self.marks.get(&number));
        run.filter(|mark| matches!(mark, Mark::Failed { after } if *after < first)).count()
    }

    fn rate_exceeded(&self, settings: &config::Breaker, last_ticket: u64, now: Instant) -> bool {
        let window = || self.slices.iter().filter(|slice| now < slice.start + settings.window);
        let Some(oldest) = window().next() else { return false };
        let sent = (last_ticket + 1).saturating_sub(oldest.first_ticket);
        let calls = sent.saturating_sub(window().map(|slice| slice.no_verdict).sum());
        let failed: u64 = window().map(|slice| slice.failed).sum();
        calls >= settings.min_calls.into()
            && failed as f64 >= settings.failure_rate.0 * calls as f64
    }
}

#[cfg(test)]
mod tests;
