//! Answers to clients: the API's, and those that Spillway writes itself.

use std::io::{Read, Write};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderName, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode, Version};
use serde::Serialize;
use serde_json::json;
use uuid::Uuid;

use crate::ledger::Receipt;
use crate::memory;
use crate::telemetry::rarely;
use crate::terms::{Reason, State};
use crate::upstream::{Reply, ReplyBody};

pub const ATTEMPTS: HeaderName = HeaderName::from_static("spillway-attempts");
pub const REASON: HeaderName = HeaderName::from_static("spillway-reason");
pub const DEAD_LETTER: HeaderName = HeaderName::from_static("spillway-dead-letter");
pub const STORE_ERROR: HeaderName = HeaderName::from_static("spillway-store-error");
pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// A request that Spillway will not take.
pub struct Refusal {
    status: StatusCode,
    kind: &'static str,
    message: String,
    /// Whether an HTTP/1 connection ends with it, which frees its buffers.
    closes: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, kind: &'static str, message: impl Into<String>) -> Self {
        metrics::counter!("spillway_bad_requests_total", "type" => kind).increment(1);
        Self { status, kind, message: message.into(), closes: false }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", message)
    }

    pub fn overloaded(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, Reason::Overloaded.into(), message)
    }

    pub fn short_of_memory() -> Self {
        rarely!(warn, limit = *memory::LIMIT, "refusing clients: {}", memory::SHORTAGE);
        Self { closes: true, ..Self::overloaded(memory::SHORTAGE) }
    }

    pub fn timed_out(part: &str, limit: Duration) -> Self {
        let message = format!("the request's {part} stalled for {limit:?} (client_timeout)");
        Self::new(StatusCode::REQUEST_TIMEOUT, "request-timeout", message)
    }

    pub fn into_response(self) -> Response<ReplyBody> {
        let mut response = error(self.status, self.kind, &self.message, None);
        response.headers_mut().insert(ATTEMPTS, attempts(0));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(REASON, HeaderValue::from_static(self.kind));
        }
        if self.closes {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// The whole HTTP/1 response, for a connection that hyper is not answering on.
    pub fn into_bytes(self) -> Vec<u8> {
        let (head, body) = Self { closes: true, ..self }.into_response().into_parts();
        let body = body.read_so_far();
        let mut text = format!("HTTP/1.1 {}\r\ncontent-length: {}\r\n", head.status, body.len());
        for (name, value) in &head.headers {
            text += &format!("{name}: {}\r\n", value.to_str().unwrap_or_default());
        }
        [text.as_bytes(), b"\r\n", body].concat()
    }

    /// `stream` must not block.
    pub fn write_and_close(self, mut stream: std::net::TcpStream) {
        // Closing with a request unread would reset the connection, and the answer with it.
        let _ = stream.read(&mut [0; 8192]);
        let _ = stream.write(&self.into_bytes());
    }
}

/// An error in the shape that vendors' SDKs can print.
pub fn error(
    status: StatusCode,
    kind: &str,
    message: &str,
    retry_in: Option<Duration>,
) -> Response<ReplyBody> {
    let mut response = json_response(
        status,
        &json!({"error": {"type": kind, "message": format!("Spillway: {message}")}}),
    );
    if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
        // Whole seconds: urllib3 raises on a fraction.
        let seconds = retry_in.map_or(0, |wait| wait.as_secs_f64().ceil() as u64).max(1);
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}

pub fn accepted(receipt: Receipt, reason: Reason) -> Response<ReplyBody> {
    #[derive(Serialize)]
    struct Accepted {
        spillway_id: Uuid,
        state: State,
        reason: Reason,
    }
    let body = Accepted { spillway_id: receipt.id, state: receipt.state, reason };
    json_response(StatusCode::ACCEPTED, &body)
}

/// The API's own answer.
pub fn pass_on(reply: Option<Reply>) -> Response<ReplyBody> {
    reply.map_or_else(Response::default, |Reply { mut head, body }| {
        head.version = Version::HTTP_11;
        Response::from_parts(head, body)
    })
}

pub fn attempts(count: u32) -> HeaderValue {
    if count == 1 { const { HeaderValue::from_static("1") } } else { count.into() }
}

fn json_response(status: StatusCode, body: &impl Serialize) -> Response<ReplyBody> {
    let mut json = serde_json::to_vec(body).unwrap_or_default();
    json.push(b'\n');
    let mut response = Response::new(Bytes::from(json).into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
