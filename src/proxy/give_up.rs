//! The end of a request that could not be delivered: it is stored, and its client is told.

use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderValue, Response, StatusCode};
use tokio::time::Instant;

use super::answer::{self, DEAD_LETTER, REASON, SHOULD_RETRY, STORE_ERROR};
use crate::ledger::{Context, Failure, Live, Receipt, Spill};
use crate::stamp::Stamp;
use crate::store::StoreError;
use crate::telemetry::rarely;
use crate::terms::{Category, Reason, State};
use crate::upstream::{Delivery, Ending, KEPT_OF_FAILURE, LastFailure, ReplyBody, Role, Stop};

pub async fn give_up(
    delivery: &mut Delivery<'_>,
    live: &mut Live<'_>,
    stop: Stop,
    context: Context,
) -> (Ending, Response<ReplyBody>) {
    let (upstream, reason) = (delivery.upstream, stop.reason);
    let failure = delivery.failure(stop, 0);
    let cause = failure.describe(delivery.reply.as_ref().map(|reply| reply.head.status.as_u16()));
    let error = if cause == reason.explain() || reason == Reason::Quarantined {
        cause
    } else {
        format!("{cause}; {}", reason.explain())
    };
    upstream.counts.give_ups.add(reason);
    // A request that was never sent says nothing new about the API.
    if let mut last = upstream.counts.last_failure.lock()
        && (delivery.trail.attempts > 0 || reason == Reason::Quarantined || last.is_none())
    {
        *last =
            Some(LastFailure { at: Stamp::now(), error: error.clone(), context: context.clone() });
    }

    let is_bad_data = reason == Reason::Quarantined || failure.category == Category::Validation;
    if is_bad_data && reason == Reason::Rejected {
        delivery.route.note_write(delivery.request, true);
    }
    // A client that has left cannot be given a receipt, so the request is still its own.
    let accepting = delivery.caller.role == Role::Accepting
        && !delivery.caller.departure.has_happened()
        && !(is_bad_data && delivery.route.is_failing_fast());
    let stored = match delivery.route.policy.dead_letter.enabled {
        true => Some(store(delivery, live, failure.clone(), context, accepting).await),
        false => None,
    };
    let receipt = stored.as_ref().and_then(|stored| stored.as_ref().ok()).copied();
    let dead_letter = receipt.map(|receipt| receipt.id.to_string());
    rarely!(
        warn, upstream = upstream.name(), method = %delivery.request.method, %reason, error,
        dead_letter, "gave up on a request"
    );

    let (ending, mut response) = match receipt.filter(|_| accepting) {
        Some(receipt) => (Ending::Accepted, answer::accepted(receipt, reason)),
        None if delivery.reply.is_some() => {
            (Ending::Failed, answer::pass_on(delivery.reply.take()))
        }
        None => {
            let retry_in = stop.retry_at.map(|at| at - Instant::now());
            let message = format!("upstream {}: {error}", upstream.name());
            (Ending::Failed, answer::error(status_for(&failure), reason.into(), &message, retry_in))
        }
    };
    let headers = response.headers_mut();
    headers.insert(REASON, HeaderValue::from_static(reason.into()));
    headers.extend(dead_letter.and_then(|id| id.try_into().ok()).map(|id| (DEAD_LETTER, id)));
    if let Some(Err(error)) = stored {
        headers.insert(STORE_ERROR, HeaderValue::from_static(error.kind()));
    }
    if reason == Reason::NotIdempotent {
        headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
    }
    (ending, response)
}

async fn store(
    delivery: &mut Delivery<'_>,
    live: &mut Live<'_>,
    failure: Failure,
    context: Context,
    accepting: bool,
) -> Result<Receipt, StoreError> {
    let (upstream, settings) = (delivery.upstream, &delivery.route.policy.dead_letter);
    let spill = Spill {
        url: upstream.settings.url.to_string(),
        secret_path: settings.secret_path,
        repeatable: delivery.repeatable,
        redeliver_for: accepting.then_some(settings.redeliver_for),
        context,
        failure,
        trail: delivery.take_trail(KEPT_OF_FAILURE),
    };
    let receipt = live.spill(spill).await.inspect_err(|error| {
        metrics::counter!("spillway_store_errors_total", "kind" => error.kind()).increment(1);
        rarely!(error, upstream = upstream.name(), %error, "a failed request could not be stored");
    })?;
    upstream.counts.stored.fetch_add(1, Relaxed);
    if let Some(place) = delivery.place.as_ref().filter(|_| receipt.state == State::Scheduled) {
        place.scheduled();
    }
    Ok(receipt)
}

/// The status where the API gave no answer to pass on.
fn status_for(failure: &Failure) -> StatusCode {
    match (failure.reason, failure.category) {
        (Reason::BreakerOpen | Reason::Overloaded | Reason::Shutdown, _) => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        (Reason::Quarantined, _) => StatusCode::UNPROCESSABLE_ENTITY,
        (_, Category::Network) => StatusCode::BAD_GATEWAY,
        (_, Category::Timeout) => StatusCode::GATEWAY_TIMEOUT,
        (_, Category::RateLimit) => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}
