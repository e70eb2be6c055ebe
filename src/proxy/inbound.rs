//! From a client's request to one that can be sent: Spillway's own headers out, the body in whole.

use std::path::Path;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, COOKIE, EXPECT, HOST, HeaderName, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderValue, StatusCode, Version};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::answer::Refusal;
use crate::config::{FromText, Policy};
use crate::ledger::Context;
use crate::message::{
    IDEMPOTENCY_KEY, Payload, PayloadError, PayloadWriter, Request, list_items, strip_hop_by_hop,
};
use crate::telemetry::{rarely, with_causes};

const PREFER: HeaderName = HeaderName::from_static("prefer");
/// The longest value of one of Spillway's own headers, which are indexed and logged.
const MAX_DIRECTIVE: usize = 512;

/// What a client asks of Spillway in its headers.
#[derive(Default)]
pub struct Directives {
    pub deadline: Option<Duration>,
    pub order_key: Option<String>,
    /// Why the worker wants it stored unsent.
    pub quarantine: Option<String>,
    pub context: Context,
    pub prefers_async: bool,
}

impl Directives {
    pub fn read(headers: &HeaderMap) -> Result<Self, Refusal> {
        let mut directives = Self::default();
        for (name, value) in headers {
            if name == PREFER {
                directives.prefers_async = list_items(headers, PREFER)
                    .any(|item| item.eq_ignore_ascii_case("respond-async"));
            }
            let Some(directive) = name.as_str().strip_prefix("spillway-") else { continue };
            let refuse = |problem: &str| Refusal::bad_request(format!("{name}: {problem}"));
            if value.len() > MAX_DIRECTIVE {
                return Err(refuse(&format!("is longer than {MAX_DIRECTIVE} bytes")));
            }
            let text = String::from_utf8_lossy(value.as_bytes()).into_owned();
            let field = match directive {
                "deadline" => {
                    directives.deadline =
                        Some(Duration::from_text(&text).map_err(|problem| refuse(&problem))?);
                    continue;
                }
                "quarantine" => {
                    directives.quarantine = Some(text);
                    continue;
                }
                "order-key" => &mut directives.order_key,
                "pipeline" => &mut directives.context.pipeline,
                "run-id" => &mut directives.context.run_id,
                "stage" => &mut directives.context.stage,
                "partition" => &mut directives.context.partition,
                _ => continue,
            };
            *field = Some(text).filter(|text| !text.is_empty());
        }
        Ok(directives)
    }
}

pub fn prepare(
    head: http::request::Parts,
    target: String,
    body: Payload,
    policy: &Policy,
) -> Request {
    let mut headers = head.headers;
    if head.version == Version::HTTP_2 && headers.get_all(COOKIE).iter().nth(1).is_some() {
        // HTTP/2 splits cookies into several headers, which HTTP/1 does not allow.
        let crumbs: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
    if headers.keys().any(|name| name == TRANSFER_ENCODING) {
        headers.insert(CONTENT_LENGTH, body.len().into());
    }
    // The body is already here, so there is nothing left to expect.
    strip_hop_by_hop(&mut headers, |name| {
        name == HOST || name == EXPECT || name.as_str().starts_with("spillway-")
    });
    let mut request = Request { method: head.method, target, headers, body, key_added: false };
    if policy.retry.add_idempotency_key
        && request.is_write()
        && !request.has_idempotency_key()
        && let Ok(key) = uuid::Uuid::new_v4().to_string().try_into()
    {
        request.headers.insert(IDEMPOTENCY_KEY, key);
        request.key_added = true;
    }
    request
}

pub async fn read_body(
    mut body: Incoming,
    max: ByteSize,
    patience: Duration,
    spool_dir: &Path,
) -> Result<Payload, Refusal> {
    let mut payload = PayloadWriter::expecting(body.size_hint().lower(), spool_dir);
    loop {
        if payload.len().saturating_add(body.size_hint().lower()) > max.0 {
            let message = format!("the request body is larger than {max} (max_body)");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message));
        }
        if body.is_end_stream() {
            break;
        }
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => tokio::time::timeout(patience, body.frame())
                .await
                .map_err(|_| Refusal::timed_out("body", patience))?,
        };
        let broken = |error| {
            Refusal::bad_request(format!("the request body is broken: {}", with_causes(&error)))
        };
        let Some(frame) = frame.transpose().map_err(broken)? else { break };
        if let Ok(data) = frame.into_data() {
            payload.push(data).await?;
        }
    }
    Ok(payload.finish().await?)
}

impl From<PayloadError> for Refusal {
    fn from(error: PayloadError) -> Self {
        rarely!(error, %error, "a large request was refused");
        Self::overloaded(error.to_string())
    }
}
