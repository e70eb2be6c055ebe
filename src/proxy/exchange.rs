//! The way of one request: route, read, deliver, then answer or spill.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Response, Version};
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, sleep_until};

use super::answer::{self, ATTEMPTS, Refusal};
use super::connection::Client;
use super::give_up::give_up;
use super::inbound::{self, Directives};
use super::routing::{self, Routed};
use super::{access, links};
use crate::bounds::{CONNECTIONS, Lease};
use crate::config::{Policy, Respond};
use crate::ledger::{self, Ledger, Live};
use crate::memory::Demand;
use crate::message::{Request, mask::Secrets, split_target};
use crate::terms::{Category, Reason};
use crate::upstream::{Caller, Delivery, Departure, End, Ending, ReplyBody, Role, Route, Upstream};
use crate::validate::Objection;

/// A write that takes this long may outlast its client's patience. It watches for a retry from then
/// on, as one could succeed on another worker before this one has seen the client leave.
const SLOW: Duration = Duration::from_millis(25);

pub async fn handle(
    client: Arc<Client>,
    request: http::Request<Incoming>,
    departure: Departure,
) -> Result<Response<ReplyBody>, Refusal> {
    if Demand::Request.is_too_much() {
        return Err(Refusal::short_of_memory());
    }
    let _stream = count_stream(request.version())?;
    let (active, ledger) = (client.hub.active.load_full(), &*client.hub.ledger);
    let (head, body) = request.into_parts();
    let host = links::host(&head);
    access::check(&active, client.peer, &head, host.as_ref())?;
    let Routed { upstream, target, way_in } =
        routing::route(&active, client.owner.as_deref(), &head)?;
    let route = upstream.route(&head.method, split_target(&target).0);
    let policy = &route.policy;
    let directives = Directives::read(&head.headers)?;
    let patience = active.config.client_timeout;
    let body = match body.is_end_stream() {
        true => Bytes::new().into(),
        false => inbound::read_body(body, policy.max_body, patience, ledger.store.dir()).await?,
    };
    client.progress.read_body();
    let request = inbound::prepare(head, target, body, policy);

    let arrived = Instant::now();
    let order_key =
        ledger::order_key(&request, directives.order_key.as_deref(), policy.retry.ordered);
    // Before the checks, which take time: a newer write must not pass this one unnoticed.
    let (mut live, place) = ledger.arrive(upstream.name(), &request, order_key, arrived);
    let vetted = match policy.validate.is_some() || directives.quarantine.is_some() {
        true => Box::pin(vet(upstream, route, &request, &directives, ledger)).await,
        false => Ok(None),
    };
    // The ledger knows the request as it arrived. Only the API gets it fixed.
    let sent = vetted.as_ref().ok().and_then(Option::as_deref).unwrap_or(&request);
    let role = role(&request, &directives, policy);
    let caller = Caller { role, departure: &departure, shutdown: &client.shutdown };
    let mut delivery = Delivery::new(upstream, route, sent, caller, arrived);
    delivery.place = place;
    delivery.run_id = directives.context.run_id.as_deref().unwrap_or_default();
    if let Some(deadline) = directives.deadline {
        delivery.deadline = arrived + deadline;
    }
    let end = match &vetted {
        Ok(_) => deliver(&mut delivery, &mut live).await,
        Err(objection) => delivery.set_aside(objection.clone()),
    };

    let (ending, mut response) = match end {
        End::Succeeded => {
            route.note_write(&request, false);
            (Ending::Success, answer::pass_on(delivery.reply.take()))
        }
        End::Answered => (Ending::Error, answer::pass_on(delivery.reply.take())),
        End::Abandoned => (Ending::Abandoned, Response::default()),
        End::GaveUp(stop) => {
            let context = directives.context.clone().or(&active.config.pipeline);
            Box::pin(give_up(&mut delivery, &mut live, stop, context)).await
        }
    };
    links::keep_on_proxy(response.headers_mut(), upstream, &request.target, way_in, host.as_ref());
    response.headers_mut().insert(ATTEMPTS, answer::attempts(delivery.trail.attempts));
    let ending = if departure.has_happened() { Ending::Abandoned } else { ending };
    upstream.counts.ended(ending, arrived.elapsed());
    Ok(response)
}

/// An HTTP/2 stream counts as a connection, or one connection could hold any amount of memory.
fn count_stream(version: Version) -> Result<Option<Lease>, Refusal> {
    let too_many = || Refusal::overloaded("too many connections and streams are open");
    (version == Version::HTTP_2).then(|| CONNECTIONS.take_one().ok_or_else(too_many)).transpose()
}

fn role(request: &Request, directives: &Directives, policy: &Policy) -> Role {
    let wants_receipt = directives.prefers_async || policy.dead_letter.respond == Respond::Accepted;
    if wants_receipt && policy.dead_letter.enabled && request.is_write() {
        Role::Accepting
    } else {
        Role::Live
    }
}

/// Returns the request to send in this one's place, if it was fixed.
async fn vet(
    upstream: &Upstream,
    route: &Route,
    request: &Request,
    directives: &Directives,
    ledger: &Ledger,
) -> Result<Option<Box<Request>>, Objection> {
    if let Some(why) = &directives.quarantine {
        return Err(set_aside_by_worker(why, request));
    }
    let run_id = directives.context.run_id.as_deref();
    let vetted = upstream.vet(route, request, run_id, Some(ledger)).await;
    vetted.map(|fixed| fixed.map(Box::new)).inspect_err(|_| route.note_write(request, true))
}

fn set_aside_by_worker(why: &str, request: &Request) -> Objection {
    let mut secrets = Secrets::default();
    secrets.learn_headers(&request.headers);
    if let Some(body) = request.body.in_memory() {
        secrets.learn_text(body);
    }
    Objection {
        category: Category::Validation,
        message: format!("the worker set it aside: {}", secrets.mask_str(why)),
    }
}

/// Runs the delivery, and keeps the ledger told.
async fn deliver(delivery: &mut Delivery<'_>, live: &mut Live<'_>) -> End {
    live.meet_twins().await;
    if delivery.caller.role == Role::Accepting && live.is_behind_scheduled().await {
        return End::GaveUp(Reason::Queued.into());
    }
    let (departure, mut transport) = (delivery.caller.departure, &delivery.upstream.transport);
    let is_cheap_to_watch =
        delivery.request.is_write() && delivery.request.body.in_memory().is_some();
    let slow_at = delivery.started + SLOW;
    let mut running = pin!(delivery.run(&mut transport));
    let end = tokio::select! {
        biased;
        () = departure.happened() => None,
        end = &mut running => Some(end),
        () = async { sleep_until(slow_at).await }, if is_cheap_to_watch => None,
    };
    let end = match end {
        Some(end) => end,
        None => tokio::join!(Box::pin(live.watch_for_twins()), running).1,
    };
    if let End::Succeeded = end {
        live.succeeded().await;
    }
    end
}
