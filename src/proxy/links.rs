//! Keeping `Link` and `Location` on the proxy, so that a client's next page does not go around it.

use http::header::{HOST, LINK, LOCATION};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};

use super::routing::WayIn;
use crate::config::BaseUrl;
use crate::message::split_target;
use crate::upstream::Upstream;

/// The name that the client knows the proxy by, or the API by in absolute form.
pub fn host(head: &Parts) -> Option<HeaderValue> {
    match head.uri.authority() {
        Some(authority) => authority.as_str().parse().ok(),
        None => head.headers.get(HOST).cloned(),
    }
}

pub fn keep_on_proxy(
    headers: &mut HeaderMap,
    upstream: &Upstream,
    target: &str,
    way_in: WayIn,
    host: Option<&HeaderValue>,
) {
    let url = &upstream.settings.url;
    let on_proxy = |reference: &str| {
        let at_api = resolve(url, &url.join(target), reference)?;
        let (rest, host) = (url.strip(&at_api)?, host?.to_str().ok()?.parse::<Authority>().ok()?);
        Some(match way_in {
            WayIn::Prefix => format!("http://{host}/{}{rest}", upstream.name()),
            WayIn::OwnPort => format!("http://{host}{rest}"),
            WayIn::AbsoluteForm => format!("http://{host}{at_api}"),
        })
    };
    for (name, value) in headers.iter_mut().filter(|(name, _)| *name == LOCATION || *name == LINK) {
        let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
        let rewritten =
            if name == LINK { Some(rewrite_links(text, on_proxy)) } else { on_proxy(text) };
        if let Some(rewritten) = rewritten.and_then(|text| text.try_into().ok()) {
            *value = rewritten;
        }
    }
}

/// Rewrites each `<reference>` that is not inside a quoted parameter.
fn rewrite_links(mut rest: &str, rewrite: impl Fn(&str) -> Option<String>) -> String {
    let (mut done, mut is_quoted) = (String::new(), false);
    while let Some(at) = rest.find(['<', '"', '\\']) {
        let (before, after) = rest.split_at(at + 1);
        done += before;
        rest = after;
        match before.as_bytes()[at] {
            b'"' => is_quoted = !is_quoted,
            b'\\' if after.starts_with(['"', '\\']) => {
                done += &after[..1];
                rest = &after[1..];
            }
            b'<' if !is_quoted => {
                let Some(end) = after.find('>') else { break };
                done += rewrite(&after[..end]).as_deref().unwrap_or(&after[..end]);
                rest = &after[end..];
            }
            _ => {}
        }
    }
    done + rest
}

/// The path and query that `reference` names on the API's origin, seen from `current`. URL parsers
/// normalise or refuse what APIs really send, such as templates, and a cursor must keep its bytes.
fn resolve(url: &BaseUrl, current: &str, reference: &str) -> Option<String> {
    let path_ends = |text: &str| text.find(['?', '#']).unwrap_or(text.len());
    let scheme = reference[..path_ends(reference)]
        .split_once(':')
        .filter(|(scheme, _)| !scheme.contains('/'));
    let reference = match scheme {
        Some((scheme, rest)) if url.scheme == *scheme && rest.starts_with("//") => {
            &reference[scheme.len() + 1..]
        }
        Some(_) => return None,
        None => reference,
    };
    let current_path = split_target(current).0;
    let joined = if let Some(rest) = reference.strip_prefix("//") {
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let other = url.with_authority(authority.parse().ok()?);
        (other.host().eq_ignore_ascii_case(url.host()) && other.port() == url.port())
            .then_some(())?;
        return Some(if rest.starts_with('/') { rest.into() } else { format!("/{rest}") });
    } else {
        match reference.chars().next() {
            Some('/') => reference.into(),
            Some('?') => [current_path, reference].concat(),
            Some('#') | None => [current, reference].concat(),
            Some(_) => [&current_path[..=current_path.rfind('/')?], reference].concat(),
        }
    };
    let (path, tail) = joined.split_at(path_ends(&joined));
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    segments.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
    Some(format!("/{}{tail}", segments.join("/")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::config::FromText;

    fn from_page(reference: &str) -> Option<String> {
        resolve(&BaseUrl::from_text("https://api.test/v1").unwrap(), "/v1/a/b?p=1", reference)
    }

    #[test]
    fn references_resolve_as_in_rfc_3986_and_keep_their_bytes() {
        let cases = [
            ("HTTPS://API.test:443/v1/x?c=a%2F[b]{?d}", Some("/v1/x?c=a%2F[b]{?d}")),
            ("//api.test", Some("/")),
            ("?p=2&t=1:2", Some("/v1/a/b?p=2&t=1:2")),
            ("c:d/e", None),
            ("../c/./d?x=../y", Some("/v1/c/d?x=../y")),
            ("..", Some("/v1/")),
            ("http://api.test/v1", None),
            ("https://api.test.other/v1", None),
            ("https://api.test:8443/v1", None),
        ];
        for (reference, expected) in cases {
            assert_eq!(from_page(reference).as_deref(), expected, "{reference}");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_text_survives_a_rewrite_that_changes_nothing(text in r#"[<>"\\/:.?#é a,;]{0,24}"#) {
            prop_assert_eq!(&rewrite_links(&text, |reference| Some(reference.into())), &text);
            prop_assert!(from_page(&text).is_none_or(|path| path.starts_with('/')));
        }
    }
}
