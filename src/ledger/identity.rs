//! When two requests are the same request, and when they must keep their order.

use std::io;

use aho_corasick::AhoCorasick;
use blake3::Hasher;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};

use crate::message::secret_names::is_secret;
use crate::message::{IDEMPOTENCY_KEY, Request, split_target};
use crate::store::{Digest, Key};

/// An identity starts with this much of its endpoint's digest, so that a request to an endpoint
/// with no open entries is ruled out before its headers and body are hashed.
pub const ENDPOINT_BYTES: usize = 4;
pub type Endpoint = [u8; ENDPOINT_BYTES];

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Identity {
    pub request: Digest,
    pub credential: Digest,
}

/// Headers that change with each try of one request: by name, start of name and end of name.
const VOLATILE: [&str; 13] = [
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "date",
    "x-amz-date",
    "x-ms-date",
    "x-cloud-trace-context",
    "newrelic",
    "x-goog-api-client",
    "content-length",
    "priority",
    "x-elastic-client-meta",
];
const VOLATILE_STARTS: [&str; 7] =
    ["x-stainless-", "x-b3-", "x-datadog-", "amz-sdk-", "sentry-", "ot-tracer-", "uberctx-"];
const VOLATILE_ENDS: [&str; 8] = [
    "request-id",
    "requestid",
    "correlation-id",
    "trace-id",
    "-telemetry",
    "retry-count",
    "retry-attempt",
    "x-request-start",
];

fn is_volatile(name: &str) -> bool {
    // PayPal's request id is its idempotency key.
    name != "paypal-request-id"
        && (VOLATILE.contains(&name)
            || VOLATILE_STARTS.iter().any(|start| name.starts_with(start))
            || VOLATILE_ENDS.iter().any(|end| name.ends_with(end)))
}

/// Adds fields so that no two lists of them hash alike.
fn feed(hasher: &mut Hasher, fields: &[&[u8]]) {
    for field in fields {
        hasher.update(&(field.len() as u32).to_le_bytes()).update(field);
    }
}

fn finish<const N: usize>(hasher: &Hasher) -> [u8; N] {
    std::array::from_fn({
        let hash = hasher.finalize();
        move |index| hash.as_bytes()[index]
    })
}

fn digest<const N: usize>(key: &Key, fields: &[&[u8]]) -> [u8; N] {
    let mut hasher = key.hasher();
    feed(&mut hasher, fields);
    finish(&hasher)
}

pub fn endpoint(key: &Key, upstream: &str, request: &Request) -> Endpoint {
    digest(key, &[upstream, request.method.as_str(), request.path()].map(str::as_bytes))
}

pub async fn identity(key: &Key, upstream: &str, request: &Request) -> io::Result<Identity> {
    let (mut content, mut credential) = (key.hasher(), key.hasher());
    let (path, query) = split_target(&request.target);
    feed(&mut content, &[upstream, request.method.as_str(), path].map(str::as_bytes));
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let secret = pair.split_once('=').is_some_and(|(name, _)| is_secret(name));
        feed(if secret { &mut credential } else { &mut content }, &[b"?", pair.as_bytes()]);
    }
    let boundary = request.headers.get(CONTENT_TYPE).and_then(multipart_boundary);
    let mut headers: Vec<_> = request.headers.iter().collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in headers {
        let changes = is_volatile(name.as_str())
            || (request.key_added && name == IDEMPOTENCY_KEY)
            || (boundary.is_some() && name == CONTENT_TYPE);
        if !changes {
            let hasher = if is_secret(name.as_str()) { &mut credential } else { &mut content };
            feed(hasher, &[name.as_ref(), value.as_bytes()]);
        }
    }
    feed(&mut content, &[b""]);
    let credential = finish(&credential);
    let hash_body = move |body: &mut dyn io::Read| {
        match boundary {
            Some(boundary) => boundary.try_stream_replace_all(body, &mut content, &["--"])?,
            None => _ = io::copy(body, &mut content)?,
        }
        Ok(finish(&content))
    };
    let mut digest: Digest = request.body.scan(hash_body).await?;
    digest[..ENDPOINT_BYTES].copy_from_slice(&endpoint(key, upstream, request));
    Ok(Identity { request: digest, credential })
}

fn multipart_boundary(content_type: &HeaderValue) -> Option<AhoCorasick> {
    let (kind, parameters) = content_type.to_str().ok()?.split_once(';')?;
    if !kind.to_lowercase().starts_with("multipart/") {
        return None;
    }
    let boundary = parameters.split(';').find_map(|part| part.trim().strip_prefix("boundary="))?;
    AhoCorasick::new([format!("--{}", boundary.trim_matches('"'))]).ok()
}

/// The text that orders a write: its Spillway-Order-Key, or else the target of an update.
pub fn order_key(request: &Request, header: Option<&str>, ordered: bool) -> Option<String> {
    let is_update =
        matches!(*request.effective_method(), Method::PUT | Method::PATCH | Method::DELETE);
    match header {
        Some(key) if request.is_write() => Some(["key ", key].concat()),
        _ => (ordered && is_update).then(|| ["target ", &request.target].concat()),
    }
}

pub fn order_digest(key: &Key, upstream: &str, order_key: &str) -> Digest {
    digest(key, &[upstream, order_key].map(str::as_bytes))
}
