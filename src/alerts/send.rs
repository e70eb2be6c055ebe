//! Sending one alert to one channel, once.

use std::time::{Duration, SystemTime};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method};
use tokio::time::Instant;
use tower::Service;

use super::alert::Alert;
use super::payload::payload;
use crate::config::{Channel, Policy, Tls};
use crate::message::Request;
use crate::policy::classify::{Class, Judgement};
use crate::upstream::{Call, Transport};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Undelivered {
    /// Holds nothing of the channel's path, query or key.
    pub error: String,
    pub is_permanent: bool,
    pub hint: Option<Duration>,
}

/// Makes one attempt, on a connection of its own.
pub async fn send(channel: &Channel, alert: &Alert) -> Result<(), Undelivered> {
    let failed = |error| Undelivered { error, is_permanent: false, hint: None };
    let transport = Transport::new(&channel.endpoint.url, &Tls::SYSTEM, channel.via.as_ref())
        .map_err(failed)?;
    let request = Request {
        method: Method::POST,
        target: channel.endpoint.query.clone(),
        headers: HeaderMap::from_iter([(
            CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]),
        body: bytes::Bytes::from(payload(&channel.kind, alert).to_string()).into(),
        key_added: false,
    };
    let policy = Policy::built_in();
    let calling = (&transport).call(Call {
        request: &request,
        overrides: None,
        policy: &policy,
        now: Instant::now(),
    });
    let reply = tokio::time::timeout(TIMEOUT, calling)
        .await
        .map_err(|_| failed(format!("no answer came within {TIMEOUT:?}")))?;
    let head = reply.map_err(|fault| failed(fault.message))?.head;
    if head.status.is_success() {
        return Ok(());
    }
    let Judgement { class, hint, .. } =
        Judgement::of_answer(&policy, true, &head, None, SystemTime::now);
    let is_permanent =
        !matches!(class, Class::Retry | Class::Throttle) && !head.status.is_server_error();
    Err(Undelivered { error: format!("it answered {}", head.status), is_permanent, hint })
}
