//! One attempt: from a request to its reply, or to a fault that says whether it may have arrived.

mod connect;
mod fault;
mod link;
mod pool;
mod reply;
mod tls;

use std::cell::Cell;
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::{Context, Poll};
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use http_body::Body;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

pub use fault::Fault;
use link::{Broken, Link, Wire};
use pool::Pool;
pub use reply::{Reply, ReplyBody};

use crate::config::{self, BaseUrl, Policy};
use crate::message::{PayloadBody, Request, strip_hop_by_hop};
use crate::policy::{hint, rules};
use crate::terms::{Category, Outcome};

/// A request that a connection proves it never took goes to another at once, this many times.
const MAX_REROUTES: u32 = 3;
const USUAL_HEADERS: usize = 12;

/// One for each CPU that the container allows.
pub static WORKERS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

thread_local! {
    /// This thread's number among the workers, from 1. The main thread has 0.
    pub static WORKER: Cell<usize> = const { Cell::new(0) };
}

pub struct Call<'a> {
    pub request: &'a Request,
    /// Headers for this send alone, which replace the request's own.
    pub overrides: Option<Arc<HeaderMap>>,
    pub policy: &'a Policy,
    pub now: Instant,
}

pub type Calling<'a> = BoxFuture<'a, Result<Reply, Fault>>;

pub struct Transport {
    url: BaseUrl,
    host: HeaderValue,
    tls: Option<TlsConnector>,
    via: Option<config::Via>,
    /// By worker, so that a connection stays on the thread that opened it.
    pools: Box<[OnceLock<Arc<Pool>>]>,
}

impl Transport {
    /// The error starts with the key at fault.
    pub fn new(
        url: &BaseUrl,
        tls: &config::Tls,
        via: Option<&config::Via>,
    ) -> Result<Self, String> {
        Ok(Self {
            host: url.authority.as_str().parse().map_err(|_| "url: the host is not valid")?,
            tls: url.is_tls().then(|| tls::connector(tls)).transpose()?,
            pools: (0..=*WORKERS).map(|_| OnceLock::new()).collect(),
            via: via.cloned(),
            url: url.clone(),
        })
    }

    pub fn sweep(&self, policy: &Policy) {
        let pools = self.pools.iter().filter_map(OnceLock::get);
        pools.for_each(|pool| pool.sweep(policy.timeouts.connection_age, Instant::now()));
    }

    async fn send(&self, call: Call<'_>) -> Result<Reply, Fault> {
        let Policy { timeouts, retry, .. } = call.policy;
        let pool = self.pools[WORKER.get()].get_or_init(Arc::default);
        let (mut now, mut reroutes) = (call.now, 0);
        let (response, link) = loop {
            let mut link = match pool.take(timeouts.connection_age, now) {
                Some(link) => link,
                None => {
                    let link = Box::pin(self.connect(pool, timeouts)).await?;
                    now = Instant::now();
                    link
                }
            };
            let request = self.outbound(&call, &link.wire)?;
            match link.exchange(request, &call.request.body, timeouts.response, now).await {
                Ok(response) => break (response, link),
                Err(Broken::Unsent(_)) if link.was_idle => {}
                Err(Broken::Unsent(_)) if reroutes < MAX_REROUTES => reroutes += 1,
                Err(broken) => return Err(Fault::of_exchange(broken, timeouts.response)),
            }
        };
        let (mut head, incoming) = response.into_parts();
        strip_hop_by_hop(&mut head.headers, |_| false);
        let limit = retry.buffer_response.0;
        let is_short = incoming.size_hint().exact().is_some_and(|length| length <= limit);
        let mut body = ReplyBody::streaming(incoming, link, pool.clone(), timeouts.idle);
        if is_short || head.status.as_u16() >= 400 || rules::need_body(call.policy, &head) {
            match body.read_ahead(limit).await {
                // A throttle stands, and its hint with it, whatever becomes of its body.
                Err(fault)
                    if head.status == StatusCode::TOO_MANY_REQUESTS
                        || (head.status.as_u16() >= 400
                            && hint::retry_after(&head.headers, SystemTime::now()).is_some()) =>
                {
                    body.end_with(fault)
                }
                read => read?,
            }
        }
        Ok(Reply { head, body })
    }

    async fn connect(&self, pool: &Pool, timeouts: &config::Timeouts) -> Result<Link, Fault> {
        let connecting = async {
            let _alone =
                if pool.speaks_http2() { Some(pool.connecting.lock().await) } else { None };
            if let Some(link) = pool.take(timeouts.connection_age, Instant::now()) {
                return Ok(link);
            }
            let wire = connect::connect(&self.url, self.tls.as_ref(), self.via.as_ref()).await?;
            Ok::<_, std::io::Error>(pool.adopt(wire, Instant::now()))
        };
        let via = self.via.as_ref().map(|via| format!(" via {}", via.url.origin()));
        let what = format!("cannot connect to {}{}", self.url.origin(), via.unwrap_or_default());
        match tokio::time::timeout(timeouts.connect, connecting).await {
            Ok(link) => link.map_err(|error| Fault::of_connect(&what, &error)),
            Err(_) => {
                let message = format!("{what} within {:?} (timeouts.connect)", timeouts.connect);
                Err(Fault::new(Outcome::NotSent, Category::Timeout, message))
            }
        }
    }

    fn outbound(&self, call: &Call, wire: &Wire) -> Result<http::Request<PayloadBody>, Fault> {
        let Request { method, target, headers, body, .. } = call.request;
        let (mut head, ()) = http::Request::new(()).into_parts();
        let mut uri = http::uri::Parts::default();
        head.method = method.clone();
        // hyper reads the response's headers into this same map.
        head.headers.reserve(USUAL_HEADERS.max(headers.len() + 1));
        for (name, value) in headers {
            head.headers.append(name, value.clone());
        }
        // Without TLS there is no tunnel: an egress proxy reads the request, in absolute form.
        let egress = self.via.as_ref().filter(|_| self.tls.is_none());
        if matches!(wire, Wire::Http2(_)) || egress.is_some() {
            (uri.scheme, uri.authority) =
                (Some(self.url.scheme.clone()), Some(self.url.authority.clone()));
        }
        if let Wire::Http1(_) = wire {
            head.headers.insert(HOST, self.host.clone());
        }
        if let Some(authorization) = egress.and_then(|via| via.authorization.clone()) {
            head.headers.insert(PROXY_AUTHORIZATION, authorization);
        }
        for (name, value) in call.overrides.iter().flat_map(|headers| headers.iter()) {
            head.headers.insert(name, value.clone());
        }
        let unsendable = |error: http::Error| {
            Fault::network(Outcome::NotSent, "the target cannot be sent", &error)
        };
        uri.path_and_query =
            Some(self.url.join(target).try_into().map_err(http::Error::from).map_err(unsendable)?);
        head.uri = Uri::from_parts(uri).map_err(http::Error::from).map_err(unsendable)?;
        Ok(http::Request::from_parts(head, body.body()))
    }
}

impl<'a> tower::Service<Call<'a>> for &'a Transport {
    type Response = Reply;
    type Error = Fault;
    type Future = Calling<'a>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Call<'a>) -> Self::Future {
        // Built in place: `Box::pin` would copy all of it, in use or not.
        let sending = Box::write(Box::new_uninit(), self.send(call));
        Box::into_pin(sending)
    }
}
