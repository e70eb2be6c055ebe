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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz;

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_no_name_under_a_public_domain_passes_for_our_own(
            labels in fuzz::pieces("localhost 127.0.0.1 .local .svc . - é", 4),
            ending in fuzz::word(".com .COM. .com:7420 .notlocal .é"),
            wild in fuzz::mutated(fuzz::word("localhost:7420 [::1]:7420 a.internal")),
        ) {
            let host = format!("a{labels}{ending}");
            prop_assert!(public_name(&host).is_some());
            let origin = crate::message::headers_of(&[("origin", &format!("http://{host}"))]);
            prop_assert!(is_declared(&origin, &wild));
            prop_assert!(public_name(&wild).is_none_or(|name| wild.starts_with(name)));
        }
    }
}
