//! A breaker in use: passes that cannot be lost, and a signal for those who wait on it.

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::config;
use crate::policy::breaker::{Blocked, Breaker, Health, Ticket};
use crate::terms::term;

term! {
    BreakerState { Closed, Open, Probing }
}

pub struct Circuit {
    upstream: String,
    /// The path of the route that has it, or empty for the upstream's own.
    route: String,
    pub breaker: Breaker,
    pub changed: Notify,
}

/// Leave to make one call. Dropped unreported, it gives no verdict, which frees a probe's place.
pub struct Pass<'a> {
    circuit: &'a Circuit,
    settings: &'a config::Breaker,
    ticket: Option<Ticket>,
}

impl Circuit {
    pub fn new(upstream: &str, route: &str) -> Self {
        let (upstream, route) = (upstream.into(), route.into());
        Self { upstream, route, breaker: Breaker::default(), changed: Notify::new() }
    }

    pub fn admit<'a>(
        &'a self,
        settings: &'a config::Breaker,
        probe_now: bool,
        now: Instant,
    ) -> Result<Pass<'a>, Blocked> {
        let ticket = self.breaker.admit(settings, probe_now, now.into_std())?;
        Ok(Pass { circuit: self, settings, ticket: Some(ticket) })
    }
}

impl Pass<'_> {
    /// `after` is what this returned for the same request's previous failure, or 0.
    pub fn report(&mut self, health: Health, after: u64, now: Instant) -> u64 {
        let (Circuit { upstream, route, breaker, changed }, Some(ticket)) =
            (self.circuit, self.ticket.take())
        else {
            return after;
        };
        if breaker.record(self.settings, ticket, health, after, now.into_std()) {
            let route = Some(route).filter(|route| !route.is_empty());
            match breaker.outage(self.settings) {
                None => tracing::info!(upstream, route, "the breaker closed: the upstream is back"),
                Some(outage) if outage.since == now.into_std() => {
                    tracing::warn!(
                        upstream,
                        route,
                        "the breaker opened: only probes go to the upstream"
                    );
                }
                Some(_) => {}
            }
            changed.notify_waiters();
        }
        if health == Health::Down { ticket.number.max(after) } else { after }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            self.report(Health::NoVerdict, 0, Instant::now());
        }
    }
}
