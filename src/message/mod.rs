//! A request as Spillway holds it, and what may be shown of it.

pub mod cross_site;
pub mod encoding;
mod escapes;
mod gathered;
pub mod mask;
mod named;
mod payload;
pub mod secret_names;
mod value_ends;

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Method};

pub use gathered::Gathered;
pub use payload::{CHUNK, Payload, PayloadBody, PayloadError, PayloadWriter};

pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A request that can be sent any number of times.
pub struct Request {
    pub method: Method,
    /// The path and query as the client sent them, less `/NAME`. May be empty.
    pub target: String,
    /// Without Host, hop-by-hop headers and Spillway's own.
    pub headers: HeaderMap,
    pub body: Payload,
    /// Whether the Idempotency-Key is Spillway's, not the caller's.
    pub key_added: bool,
}

impl Request {
    /// The bytes of its target and headers.
    pub fn head_len(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        self.target.len() + headers.sum::<usize>()
    }

    pub fn path(&self) -> &str {
        split_target(&self.target).0
    }

    /// An empty one, as from an unset variable, is none.
    pub fn has_idempotency_key(&self) -> bool {
        self.headers.get(IDEMPOTENCY_KEY).is_some_and(|key| !key.is_empty())
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.method, Method::GET | Method::HEAD | Method::OPTIONS)
    }

    /// The method that the request acts as: Elasticsearch's client sends `_bulk` as a PUT.
    pub fn effective_method(&self) -> &Method {
        static POST: Method = Method::POST;
        let is_bulk = self.is_write() && self.path().trim_end_matches('/').ends_with("/_bulk");
        if is_bulk { &POST } else { &self.method }
    }
}

/// The path, and the query without its `?`.
pub fn split_target(target: &str) -> (&str, &str) {
    target.split_once('?').unwrap_or((target, ""))
}

/// Makes the headers that describe a body's bytes true of a new one.
pub fn describe_new_body(headers: &mut HeaderMap, len: u64) {
    for digest in ["content-md5", "digest", "content-digest", "repr-digest"] {
        headers.remove(digest);
    }
    headers.insert(header::CONTENT_LENGTH, len.into());
}

/// Reads `Name: value`. The error does not repeat it, as it is likely a credential.
pub fn parse_header(line: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parse =
        |(name, value): (&str, &str)| name.trim().parse().ok().zip(value.trim().parse().ok());
    let (name, mut value): (HeaderName, HeaderValue) = line
        .split_once(':')
        .and_then(parse)
        .ok_or("a header is written 'Name: value', on one line")?;
    value
        .set_sensitive(!matches!(name, header::ACCEPT | header::CONTENT_TYPE | header::USER_AGENT));
    Ok((name, value))
}

/// The items of a header that is a comma-separated list.
pub fn list_items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

/// Removes the headers that concern one connection only, and any that `also` picks.
pub fn strip_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let is_unwanted = |name: &HeaderName| match name.as_str() {
        "connection" | "keep-alive" | "te" | "transfer-encoding" | "upgrade" => true,
        "proxy-authenticate" | "proxy-authorization" | "proxy-connection" => true,
        _ => also(name),
    };
    // A message has one or two of these, so a scan for each is cheaper than a lookup for all.
    while let Some((name, value)) = headers.iter().find(|(name, _)| is_unwanted(name)) {
        let (name, names_others) =
            (name.clone(), name == header::CONNECTION && value != "keep-alive");
        if names_others {
            let named: Vec<_> = list_items(headers, header::CONNECTION).map(String::from).collect();
            named.iter().for_each(|name| _ = headers.remove(name));
        }
        headers.remove(name);
    }
}

#[cfg(test)]
pub fn headers_of(pairs: &[(&str, &str)]) -> HeaderMap {
    let value = |text: &str| HeaderValue::from_bytes(text.as_bytes()).unwrap();
    pairs.iter().map(|(name, text)| (name.parse().unwrap(), value(text))).collect()
}

#[cfg(test)]
impl Request {
    pub fn of(method: &str, target: &str, headers: &[(&str, &str)], body: &str) -> Self {
        let body = bytes::Bytes::from(body.to_owned()).into();
        let (method, headers) = (method.parse().unwrap(), headers_of(headers));
        Self { method, target: target.into(), headers, body, key_added: false }
    }
}
