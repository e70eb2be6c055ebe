//! What a request passes before each attempt: its turn in its order, then the breaker.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Role;
use super::circuit::Pass;
use super::deliver::Delivery;
use crate::bounds::WAITING;
use crate::policy::breaker::Blocked;
use crate::policy::repeat::Repeatable;
use crate::terms::Reason;

/// Those who wait for a probe's place ask for it this much later for each attempt they have made,
/// so that no one request spends all its retries on probing.
const PROBE_DEFERENCE: Duration = Duration::from_millis(5);

/// Why a request goes no further.
#[derive(Debug, Clone, Copy)]
pub struct Stop {
    pub reason: Reason,
    /// When it could have gone, where that is known.
    pub retry_at: Option<Instant>,
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self { reason, retry_at: None }
    }
}

impl<'a> Delivery<'a> {
    /// Waits for leave to send. `now` is kept current.
    pub(super) async fn admit(&mut self, now: &mut Instant) -> Result<Pass<'a>, Stop> {
        let (circuit, settings) = (&self.route.circuit, &self.route.policy.breaker);
        loop {
            self.check_order()?;
            if let Some(Err(turn)) = self.place.as_mut().map(|place| place.take_turn()) {
                Box::pin(self.wait(turn)).await?;
            } else {
                let probe_now = self.trail.attempts == 0
                    && matches!(self.caller.role, Role::Replay { may_probe: true, .. });
                match circuit.admit(settings, probe_now, *now) {
                    Ok(pass) => return Ok(pass),
                    Err(_) => Box::pin(self.wait_for_breaker()).await?,
                }
            }
            *now = Instant::now();
        }
    }

    pub(super) fn check_order(&self) -> Result<(), Reason> {
        match &self.place {
            Some(place) if place.is_overtaken() => Err(Reason::Overtaken),
            Some(place) if self.caller.role == Role::Accepting && place.is_behind_scheduled() => {
                Err(Reason::Queued)
            }
            _ => Ok(()),
        }
    }

    /// How the breaker stands in the way now: an error if it is not to be waited for.
    pub(super) fn check_breaker(&self, now: Instant) -> Result<Option<Blocked>, Stop> {
        let Some(blocked) =
            self.route.circuit.breaker.blocked(&self.route.policy.breaker, now.into_std())
        else {
            return Ok(None);
        };
        let next_probe = blocked.next_probe.map(Instant::from_std);
        let waits = match self.caller.role {
            Role::Live => blocked.wait_until.is_some(),
            Role::Replay { .. } => next_probe.is_none(),
            Role::Accepting | Role::Redelivery { .. } => false,
        };
        if waits && next_probe.is_none_or(|at| at <= self.deadline) {
            return Ok(Some(blocked));
        }
        Err(Stop { reason: Reason::BreakerOpen, retry_at: next_probe })
    }

    async fn wait_for_breaker(&mut self) -> Result<(), Stop> {
        let changed = self.route.circuit.changed.notified();
        let Some(blocked) = self.check_breaker(Instant::now())? else { return Ok(()) };
        // A probe that fails is the end of a request that cannot be repeated: let others go first.
        let deference = self.trail.attempts + 4 * u32::from(self.repeatable == Repeatable::Never);
        let next_probe = blocked.next_probe.map(|at| at + PROBE_DEFERENCE * deference);
        let look_again = next_probe.or(blocked.wait_until).map_or(self.deadline, Instant::from_std);
        match self.wait(tokio::time::timeout_at(look_again, changed)).await {
            Ok(_) => Ok(()),
            Err(Reason::Deadline) => Err(Reason::BreakerOpen.into()),
            Err(reason) => Err(reason.into()),
        }
    }

    /// Every wait goes through here, so that each is bounded and can be ended.
    pub(super) async fn wait<T>(&mut self, until: impl Future<Output = T>) -> Result<T, Reason> {
        let _counted = WAITING.take_one().ok_or(Reason::Overloaded)?;
        self.has_waited = true;
        tokio::select! {
            biased;
            reason = self.caller.stops_waiting() => Err(reason),
            () = sleep_until(self.deadline) => Err(Reason::Deadline),
            done = until => Ok(done),
        }
    }
}
