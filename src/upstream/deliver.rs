//! The one delivery loop, for live and stored requests.

#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use tokio::time::{Instant, sleep};
use tower::Service;

use super::admission::Stop;
use super::transport::{Call, Calling, Fault, Reply};
use super::{Caller, Role, Route, Upstream};
use crate::ledger::{Place, Trail};
use crate::message::Request;
use crate::policy::backoff::backoff;
use crate::policy::classify::{Class, Judgement};
use crate::policy::repeat::Repeatable;
use crate::stamp::Stamp;
use crate::store::{Attempt, push_bounded};
use crate::terms::{Category, Outcome, Reason};
use crate::validate::Objection;

/// The seam between this loop and the network.
pub trait Sender<'a>:
    Service<Call<'a>, Response = Reply, Error = Fault, Future = Calling<'a>>
{
}
impl<'a, T: Service<Call<'a>, Response = Reply, Error = Fault, Future = Calling<'a>>> Sender<'a>
    for T
{
}

pub struct Delivery<'a> {
    pub upstream: &'a Upstream,
    pub route: &'a Route,
    pub request: &'a Request,
    pub caller: Caller<'a>,
    pub started: Instant,
    pub deadline: Instant,
    pub repeatable: Repeatable,
    /// How long before `started` the request was first sent.
    pub age: Duration,
    pub run_id: &'a str,
    pub overrides: Option<&'a HeaderMap>,
    pub place: Option<Place<'a>>,
    /// For a stored request, which gives way to its caller's own retry.
    pub twins: Option<&'a Place<'a>>,

    pub trail: Trail,
    /// The API's last real response.
    pub reply: Option<Reply>,
    /// The headers that were added to the last attempt.
    pub(super) added: Option<Arc<HeaderMap>>,
    pub(super) has_waited: bool,
    pub(super) outcome: Outcome,
    pub(super) last_failure: Option<Box<FailedAttempt>>,
}

pub(super) struct FailedAttempt {
    pub judgement: Judgement,
    pub fault: Option<Fault>,
    pub at: Stamp,
}

#[derive(Debug, Clone, Copy)]
pub enum End {
    Succeeded,
    /// The API's word to the caller, such as 404.
    Answered,
    /// The client left before anything had gone wrong.
    Abandoned,
    GaveUp(Stop),
}

impl<'a> Delivery<'a> {
    pub fn new(
        upstream: &'a Upstream,
        route: &'a Route,
        request: &'a Request,
        caller: Caller<'a>,
        now: Instant,
    ) -> Self {
        Self {
            upstream,
            route,
            request,
            caller,
            started: now,
            deadline: now + route.policy.retry.deadline,
            repeatable: Repeatable::of(request, route.policy.retry.idempotent),
            age: Duration::ZERO,
            run_id: "",
            overrides: None,
            place: None,
            twins: None,
            trail: Trail::default(),
            reply: None,
            added: None,
            has_waited: false,
            outcome: Outcome::NotSent,
            last_failure: None,
        }
    }

    /// Ends it unsent.
    pub fn set_aside(&mut self, Objection { category, message }: Objection) -> End {
        self.last_failure = Some(Box::new(FailedAttempt {
            judgement: Judgement::of_fault(Outcome::NotSent, category),
            fault: Some(Fault::new(Outcome::NotSent, category, message)),
            at: Stamp::now(),
        }));
        End::GaveUp(Reason::Quarantined.into())
    }

    pub async fn run(&mut self, transport: &mut impl Sender<'a>) -> End {
        match self.attempt_until_done(transport).await {
            Ok(end) => end,
            Err(Stop { reason: Reason::ClientGone, .. })
                if !self.has_waited && self.last_failure.is_none() =>
            {
                End::Abandoned
            }
            Err(stop) => End::GaveUp(stop),
        }
    }

    async fn attempt_until_done(&mut self, transport: &mut impl Sender<'a>) -> Result<End, Stop> {
        let (Route { policy, budget, .. }, counts) = (self.route, &self.upstream.counts);
        let mut now = self.started;
        // An entry that has failed before adds nothing to the breaker's streak.
        let mut failed_ticket = if self.caller.role == (Role::Redelivery { tried_before: true }) {
            u64::MAX
        } else {
            0
        };
        loop {
            let (mut permit, mut pass) = self.admit(&mut now).await?;
            let retry_of = self.last_failure.as_ref().map(|failed| failed.judgement);
            let takes_token = retry_of.is_some_and(|failure| failure.hint.is_none())
                && self.caller.role.is_live();
            if takes_token && !budget.take(&policy.budget, now.into_std()) {
                return Err(Reason::BudgetExhausted.into());
            }
            if let Some(failure) = retry_of {
                counts.retries.add(failure.category);
            }
            counts.attempts.fetch_add(1, Relaxed);
            self.trail.attempts += 1;

            let sent = now;
            let mut result = self.send(transport, now).await?;
            now = Instant::now();
            let judgement = match &result {
                Ok(reply) => Judgement::of_answer(
                    policy,
                    self.request.is_write(),
                    &reply.head,
                    reply.body.whole(),
                    SystemTime::now,
                ),
                Err(fault) => Judgement::of_fault(fault.outcome, fault.category),
            };
            failed_ticket = pass.report(judgement.health, failed_ticket, now);
            permit.report(self, &judgement, sent, now);
            // An answer that will be retried must not keep its retry from a place.
            let is_final = !matches!(judgement.class, Class::Retry | Class::Throttle);
            if let (Ok(reply), true) = (&mut result, is_final) {
                reply.body.hold(permit.slot.take());
            }
            drop(permit);
            self.record(result, judgement, now - sent);

            if is_final {
                budget.succeeded(&policy.budget, takes_token, now.into_std());
                return self.conclude(judgement);
            }
            if let Some(place) = &mut self.place {
                place.failed();
            }
            let pause = self.pause_before_retry(judgement, now)?;
            if let Some(reply) = &mut self.reply {
                reply.detach();
            }
            Box::pin(self.wait(sleep(pause))).await?;
            now = Instant::now();
        }
    }

    /// One call. A read ends when its client leaves; a write is only ever cut by shutdown.
    async fn send(
        &mut self,
        transport: &mut impl Sender<'a>,
        now: Instant,
    ) -> Result<Result<Reply, Fault>, Reason> {
        self.added = self.upstream.headers.with(self.overrides);
        let call = Call {
            request: self.request,
            overrides: self.added.clone(),
            policy: &self.route.policy,
            now,
        };
        if let Err(fault) = poll_fn(|cx| transport.poll_ready(cx)).await {
            return Ok(Err(fault));
        }
        let calling: Calling<'a> = transport.call(call);
        let (fault, reason) = tokio::select! {
            biased;
            () = self.caller.departure.happened(), if !self.request.is_write() => {
                return Err(Reason::ClientGone);
            }
            result = calling => match result {
                Err(fault) if fault.is_shortage => (fault, Reason::Overloaded),
                result => return Ok(result),
            },
            () = self.caller.shutdown.cut.cancelled() => {
                let message = "the call was cut at shutdown";
                (Fault::new(Outcome::Unknown, Category::Timeout, message), Reason::Shutdown)
            }
        };
        let judgement = Judgement::of_fault(fault.outcome, fault.category);
        self.record(Err(fault), judgement, now.elapsed());
        Err(reason)
    }

    fn record(&mut self, result: Result<Reply, Fault>, judgement: Judgement, took: Duration) {
        let (status, fault) = match result {
            Ok(reply) => (Some(self.reply.insert(reply).head.status.as_u16()), None),
            Err(fault) => (None, Some(fault)),
        };
        let failed = judgement.class != Class::Success;
        if !failed && self.caller.role.is_live() {
            return;
        }
        let at = Stamp::now();
        let attempt = Attempt {
            at: at - took,
            duration_ms: took.as_millis() as u64,
            status,
            error: fault.as_ref().map(ToString::to_string),
            outcome: failed.then_some(judgement.outcome),
        };
        push_bounded(&mut self.trail.history, attempt);
        if failed {
            self.outcome = self.outcome.max(judgement.outcome);
            self.last_failure = Some(Box::new(FailedAttempt { judgement, fault, at }));
        }
    }

    /// The end of a request whose answer is not one to retry.
    fn conclude(&self, judgement: Judgement) -> Result<End, Stop> {
        let in_doubt = self.outcome == Outcome::Unknown && self.request.is_write();
        match judgement.class {
            Class::Success => Ok(End::Succeeded),
            Class::Waived => Ok(End::Answered),
            Class::Final if !in_doubt => Ok(End::Answered),
            Class::Final if self.repeatable == Repeatable::Never => {
                Err(Reason::NotIdempotent.into())
            }
            _ => Err(Reason::Rejected.into()),
        }
    }

    /// How long to wait before the next attempt, or why there will be none.
    fn pause_before_retry(&self, failure: Judgement, now: Instant) -> Result<Duration, Stop> {
        let Route { policy, budget, .. } = self.route;
        let retries = self.trail.attempts - 1;
        // The gate adds a hint's jitter, so that all who wait on it keep their order.
        let pause =
            failure.hint.unwrap_or_else(|| backoff(&policy.retry, retries, &mut rand::rng()));
        let stop = |reason| Err(Stop { reason, retry_at: failure.hint.map(|hint| now + hint) });
        let age_by_then = self.age + (now + pause - self.started);
        let may_retry = !matches!(
            self.caller.role,
            Role::Redelivery { .. } | Role::Replay { may_retry: false, .. }
        );
        self.check_order()?;
        if self.outcome == Outcome::Unknown && !self.repeatable.holds_after(age_by_then) {
            return stop(Reason::NotIdempotent);
        }
        if self.caller.departure.has_happened() {
            return stop(Reason::ClientGone);
        }
        if retries >= policy.retry.max_retries || !may_retry {
            return stop(Reason::RetriesExhausted);
        }
        if now + pause >= self.deadline {
            return stop(Reason::Deadline);
        }
        self.check_breaker(now)?;
        let is_charged = failure.hint.is_none() && self.caller.role.is_live();
        if is_charged && !budget.charge_wait(&policy.budget, self.run_id, pause, now.into_std()) {
            return stop(Reason::BudgetExhausted);
        }
        Ok(pause)
    }
}
