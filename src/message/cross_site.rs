//! Telling a web page from another site, which a browser on this machine would let call us.
//!
//! `Sec-Fetch-Mode` is no sign of one: Node's fetch always sends it.

use http::HeaderMap;
use http::header::ORIGIN;

/// Endings that no page on the internet can be served from.
const PRIVATE_ENDINGS: [&str; 4] = [".localhost", ".local", ".internal", ".svc"];

pub const REFUSAL: &str =
    "web pages from other sites may not use this port (judged by Origin, Sec-Fetch-Site and Host)";

/// Whether the browser says that the page is not one of `host`'s own.
pub fn is_declared(headers: &HeaderMap, host: &str) -> bool {
    headers.iter().any(|(name, value)| match name.as_str() {
        "sec-fetch-site" => value != "same-origin" && value != "none",
        _ if name == ORIGIN => {
            let origin = value.to_str().ok().and_then(|origin| origin.split_once("://"));
            origin.is_none_or(|(_, origin)| !origin.eq_ignore_ascii_case(host))
        }
        _ => false,
    })
}

/// The name in `host`, if it is one that a site could own and point at this machine.
pub fn public_name(host: &str) -> Option<&str> {
    let name = host.split(':').next()?.trim_end_matches('.');
    let ends_with = |ending: &&str| {
        name.get(name.len().saturating_sub(ending.len())..)
            .is_some_and(|end| end.eq_ignore_ascii_case(ending))
    };
    let is_address = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_private = is_address || !name.contains('.') || PRIVATE_ENDINGS.iter().any(ends_with);
    (!is_private).then_some(name)
}
