//! One entry's resend: claim it, deliver it, record the result.

use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use crate::hub::Hub;
use crate::ledger::{AnswerView, Blame, Claim, Claimant, Failure, Lens, Skip};
use crate::shutdown::Shutdown;
use crate::stamp::Stamp;
use crate::store::{Entry, StoreError};
use crate::terms::{Category, Outcome, Reason, State};
use crate::upstream::{Caller, Delivery, Departure, End, KEPT_OF_FAILURE, Resend, Role};

/// How much of a successful resend's answer is kept. No client is there to take the rest.
const KEPT_OF_SUCCESS: usize = 8 << 20;

#[derive(Clone)]
pub struct How {
    pub by: Claimant,
    pub role: Role,
    pub headers: Option<HeaderMap>,
    pub answers: Answers,
    pub shutdown: Shutdown,
}

/// How the API's answers are wanted back.
#[derive(Clone, Copy, PartialEq)]
pub enum Answers {
    Unwanted,
    Masked,
    Revealed,
}

pub enum Resent {
    Skipped(Skip),
    Sent(Box<Sent>),
}

impl Resent {
    pub fn trouble(&self) -> Option<Trouble> {
        match self {
            Self::Skipped(_) => Some(Trouble::Held),
            Self::Sent(sent) => sent.trouble,
        }
    }
}

pub struct Sent {
    /// As it is now.
    pub entry: Entry,
    pub trouble: Option<Trouble>,
    /// What went wrong, with nothing of the request or the answer's body.
    pub error: Option<String>,
    pub previous_answer: Option<AnswerView>,
    pub answer: Option<AnswerView>,
}

/// What a failed resend says about the rest.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Trouble {
    /// The API is up, and does not take this entry.
    Entry,
    /// An error that either could cause, such as 500.
    Unclear,
    Down,
    /// Spillway did not send it: the breaker is open, or the API has asked for a wait.
    Held,
    Unauthorized,
}

/// Once started this must run to its end, or the entry stays claimed until a restart.
pub async fn resend(hub: &Hub, entry: &Entry, how: &How) -> Result<Resent, StoreError> {
    let active = hub.active.load_full();
    let Some(upstream) = active.upstreams.get(&entry.upstream) else {
        return Ok(Resent::Skipped(Skip::NoUpstream));
    };
    let mut claim =
        match hub.ledger.claim(entry, upstream.settings.url.to_string(), how.by.clone()).await? {
            Ok(claim) => claim,
            Err(skip) => return Ok(Resent::Skipped(skip)),
        };
    let place = claim.place.take();
    let (entry, request, nobody) = (&claim.entry, &claim.request, Departure::default());
    let route = upstream.route(&request.method, request.path());
    let caller = Caller { role: how.role, departure: &nobody, shutdown: &how.shutdown };
    // Its fixes were audited when it arrived, unless it was quarantined then.
    let first_time = (entry.state == State::Quarantined).then_some(&*hub.ledger);
    let vetted = upstream.vet(route, request, entry.run_id.as_deref(), first_time).await;
    let sent = vetted.as_ref().ok().and_then(Option::as_ref).unwrap_or(request);
    let mut delivery = Delivery::new(upstream, route, sent, caller, Instant::now());
    (delivery.repeatable, delivery.twins) = (entry.repeatable, claim.twins.as_ref());
    delivery.age = entry.first_sent_at.map(|at| Stamp::now().since(at)).unwrap_or_default();
    (delivery.overrides, delivery.place) = (how.headers.as_ref(), place);

    let end = match &vetted {
        Ok(_) => delivery.run(&mut &upstream.transport).await,
        Err(objection) => delivery.set_aside(objection.clone()),
    };
    record(hub, &claim, delivery, end, how).await
}

/// Tells the ledger how a resend ended, and what that says about its upstream.
async fn record(
    hub: &Hub,
    claim: &Claim<'_>,
    mut delivery: Delivery<'_>,
    end: End,
    how: &How,
) -> Result<Resent, StoreError> {
    let stop = match end {
        End::Succeeded => None,
        End::GaveUp(stop) => Some(stop),
        End::Answered | End::Abandoned => Some(Reason::Rejected.into()),
    };
    if let (None, Some(reply)) = (stop, &mut delivery.reply) {
        // The API has taken it, whether or not the rest of its answer comes.
        how.shutdown.cut.run_until_cancelled(reply.body.read_ahead(KEPT_OF_SUCCESS as u64)).await;
    }
    let status = delivery.reply.as_ref().map(|reply| reply.head.status);
    let mut failure = stop.map(|stop| delivery.failure(stop, claim.entry.attempts));
    let trail = delivery.take_trail(if stop.is_some() { KEPT_OF_FAILURE } else { KEPT_OF_SUCCESS });
    let trouble = failure.as_ref().map(|failure| diagnose(failure, status, trail.attempts));
    let error = failure.as_ref().map(|failure| failure.describe(status.map(u16::from)));
    if let (Some(failure), Some(Trouble::Unauthorized)) = (&mut failure, trouble) {
        // The credential was rejected, not the entry.
        failure.reason = Reason::RetriesExhausted;
    }
    let (previous_answer, answer) = if how.answers == Answers::Unwanted {
        (None, None)
    } else {
        let reveal = how.answers == Answers::Revealed;
        let body = claim.request.body.in_memory().map_or(&[][..], |body| body);
        let lens = Lens::new(&claim.dossier, &[body], &trail.answer, reveal);
        let show = |answer: &Option<_>| answer.as_ref().map(|answer| lens.answer(answer));
        (show(&claim.dossier.response), show(&trail.answer))
    };
    let blame = match (trouble, how.role) {
        (_, Role::Redelivery { .. }) => Blame::Undecided,
        (Some(Trouble::Down | Trouble::Unauthorized), _) => Blame::Upstream,
        _ => Blame::Entry,
    };
    if trail.attempts > 0 {
        let result = if stop.is_some() { Resend::Failed } else { Resend::Resolved };
        delivery.upstream.counts.resends.add(result);
    }
    let entry = hub.ledger.finish(claim, trail, failure.map(|failure| (failure, blame))).await;
    let entry =
        entry.ok_or(StoreError::Io("the result of a resend could not be recorded".into()))?;
    Ok(Resent::Sent(Box::new(Sent { entry, trouble, error, previous_answer, answer })))
}

fn diagnose(failure: &Failure, status: Option<StatusCode>, attempts: u32) -> Trouble {
    match (failure.reason, status.map(u16::from)) {
        (_, Some(401)) if failure.outcome != Outcome::Unknown => Trouble::Unauthorized,
        (Reason::Rejected | Reason::Overtaken | Reason::Quarantined | Reason::Queued, _) => {
            Trouble::Entry
        }
        _ if attempts == 0 => Trouble::Held,
        (_, Some(500 | 501)) if failure.category == Category::Upstream => Trouble::Unclear,
        _ => Trouble::Down,
    }
}
