//! What a request passes before each attempt: its turn in its order, the gate, then the breaker.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until};

use super::circuit::Pass;
use super::deliver::Delivery;
use super::gate::{Keys, Permit, Visitor};
use super::{Role, Route};
use crate::bounds::WAITING;
use crate::policy::breaker::Blocked;
use crate::policy::repeat::Repeatable;
use crate::terms::Reason;

/// Those who wait for a probe's place ask for it this much later for each attempt they have made,
/// so that no one request spends all its retries on probing.
const PROBE_DEFERENCE: Duration = Duration::from_millis(5);

/// The longest holds that stored requests wait out. Past them, the entry keeps the hint instead.
const REDELIVERY_PATIENCE: Duration = Duration::from_secs(1);
const REPLAY_PATIENCE: Duration = Duration::from_secs(65);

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
    pub(super) async fn admit(
        &mut self,
        now: &mut Instant,
    ) -> Result<(Permit<'a>, Pass<'a>), Stop> {
        let route @ Route { circuit, gate, policy, .. } = self.route;
        let probe_now = self.trail.attempts == 0
            && matches!(self.caller.role, Role::Replay { may_probe: true, .. });
        let is_breaker_shut = |now: Instant| {
            let blocked = route.blocked(now);
            blocked.is_some_and(|blocked| !probe_now || blocked.next_probe.is_none())
        };
        loop {
            self.check_order()?;
            if let Some(Err(turn)) = self.place.as_mut().map(|place| place.take_turn()) {
                Box::pin(self.wait(turn)).await?;
            } else if is_breaker_shut(*now) {
                Box::pin(self.wait_for_breaker()).await?;
            } else {
                let permit = match gate.pass_freely(&policy.limit) {
                    Some(permit) => permit,
                    None => {
                        let permit = Box::pin(self.wait_at_gate()).await?;
                        *now = Instant::now();
                        self.check_order()?;
                        permit
                    }
                };
                if let Ok(pass) = circuit.admit(&policy.breaker, probe_now, *now) {
                    return Ok((permit, pass));
                }
            }
            *now = Instant::now();
        }
    }

    async fn wait_at_gate(&mut self) -> Result<Permit<'a>, Stop> {
        let Route { circuit, gate, policy, .. } = self.route;
        let now = Instant::now();
        let (longest_hold, reason) = match self.caller.role {
            Role::Accepting if self.trail.attempts == 0 => (now, Reason::Queued),
            Role::Redelivery { .. } => (now + REDELIVERY_PATIENCE, Reason::Deadline),
            Role::Replay { .. } => (now + REPLAY_PATIENCE, Reason::Deadline),
            Role::Live | Role::Accepting => (self.deadline, Reason::Deadline),
        };
        // A retry keeps its place after a hint. After a backoff it goes to the back, or the same
        // few requests would spend all their retries on finding the limit.
        let backed_off =
            self.last_failure.as_ref().is_some_and(|failed| failed.judgement.hint.is_none());
        let visitor = Visitor {
            keys: Keys::of(self),
            rank: (!self.caller.role.is_live(), if backed_off { now } else { self.started }),
            deadline: self.deadline,
            longest_hold: longest_hold.min(self.deadline),
        };
        let mut passing = pin!(gate.pass(&policy.limit, visitor));
        let mut passed = passing.as_mut().now_or_never();
        loop {
            match passed {
                Some(Ok(permit)) => return Ok(permit),
                Some(Err(at)) => return Err(Stop { reason, retry_at: Some(at) }),
                None => {}
            }
            let changed = circuit.changed.notified();
            if self.caller.role.is_live() {
                self.check_breaker(Instant::now())?;
            }
            let either = async {
                tokio::select! {
                    biased;
                    passed = &mut passing => Some(passed),
                    () = changed => None,
                }
            };
            passed = self.wait(either).await.map_err(|reason| Stop {
                reason,
                retry_at: (reason == Reason::Deadline).then(Instant::now),
            })?;
        }
    }

    pub(super) fn check_order(&self) -> Result<(), Reason> {
        if self.twins.is_some_and(|twins| twins.is_overtaken() || !twins.is_alone()) {
            return Err(Reason::Queued);
        }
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
        let Some(blocked) = self.route.blocked(now) else {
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
        if self.reply.as_ref().is_some_and(|reply| reply.body.is_past_bound) {
            return Err(Reason::Overloaded);
        }
        self.has_waited = true;
        tokio::select! {
            biased;
            reason = self.caller.stops_waiting() => Err(reason),
            () = sleep_until(self.deadline) => Err(Reason::Deadline),
            done = until => Ok(done),
        }
    }
}
