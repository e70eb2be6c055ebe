//! Keeping `Link` and `Location` on the proxy, so that a client's next page does not go around it.

use http::header::{HOST, LINK, LOCATION};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, HeaderValue};

use super::routing::WayIn;
use crate::config::{BaseUrl, FromText};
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
        if let Some(rewritten) =
            rewritten.and_then(|text| HeaderValue::from_bytes(text.as_bytes()).ok())
        {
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
        let authority: Authority = authority.parse().ok()?;
        let address = authority.as_str().rsplit('@').next()?;
        let other = BaseUrl::from_text(&format!("{}://{address}", url.scheme)).ok()?;
        if !other.host().eq_ignore_ascii_case(url.host()) || other.port() != url.port() {
            return None;
        }
        if rest.starts_with('/') { rest.into() } else { format!("/{rest}") }
    } else {
        match reference.chars().next() {
            Some('/') => reference.into(),
            Some('?') => [current_path, reference].concat(),
            Some('#') | None => [current, reference].concat(),
            Some(_) => [&current_path[..=current_path.rfind('/')?], reference].concat(),
        }
    };
    // A client would apply a `..` to the proxy's URL, and so could reach another upstream.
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

    use super::*;
    use crate::fuzz;
    use crate::proxy::routing::tests::{active, send};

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
            ("https://api.test/v1/../other/x", Some("/other/x")),
            ("http://api.test/v1", None),
            ("https://api.test.other/v1", None),
            ("https://api.test:8443/v1", None),
            ("https://api.test:65979/v1", None),
        ];
        for (reference, expected) in cases {
            assert_eq!(from_page(reference).as_deref(), expected, "{reference}");
        }
    }

    /// A `Location` in the answer to `/a/b?p=1`, as the client gets it.
    fn rewritten(upstream: &Upstream, way_in: WayIn, location: &str) -> String {
        let mut headers = crate::message::headers_of(&[("location", location)]);
        let host = HeaderValue::from_static("api.test");
        keep_on_proxy(&mut headers, upstream, "/a/b?p=1", way_in, Some(&host));
        String::from_utf8_lossy(headers[LOCATION].as_bytes()).into()
    }

    #[test]
    fn a_link_that_is_not_ascii_is_rewritten_too() {
        let link = rewritten(&active().upstreams["api"], WayIn::Prefix, "/v1/é");
        assert_eq!(link, "http://api.test/api/é");
    }

    /// The path and query that a client asks for, by RFC 3986's own steps.
    fn as_a_client_reads(target: &str) -> String {
        let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
        let (mut input, mut output) = (path.to_owned(), String::new());
        while !input.is_empty() {
            let end = input[1..].find('/').map_or(input.len(), |at| at + 1);
            match input.drain(..end).collect::<String>().as_str() {
                "/." => {}
                "/.." => output.truncate(output.rfind('/').unwrap_or(0)),
                segment => {
                    output += segment;
                    continue;
                }
            }
            input.extend(input.is_empty().then_some('/'));
        }
        output + query
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_any_text_survives_a_rewrite_that_changes_nothing(text in r#"[<>"\\/:.?#é a,;]{0,24}"#) {
            prop_assert_eq!(&rewrite_links(&text, |reference| Some(reference.into())), &text);
            prop_assert!(from_page(&text).is_none_or(|path| path.starts_with('/')));
        }

        #[test]
        fn fuzz_a_rewritten_link_reaches_what_the_api_meant(
            origin in fuzz::word("http://api.test HTTP://API.test:80 //api.test "),
            path in fuzz::pieces("/v1 /v1 /root /a /.. /. / /a%2Fb x ?c=/../ ?d=[1]", 5),
            way_in in 0..3usize,
        ) {
            let (path, upstream) = (format!("/v1{path}"), &active().upstreams["api"]);
            let (way_in, owner, start) = [
                (WayIn::Prefix, None, ""),
                (WayIn::OwnPort, Some("api"), ""),
                (WayIn::AbsoluteForm, None, "http://api.test"),
            ][way_in];
            let (link, meant) = (format!("{origin}{path}"), as_a_client_reads(&path));
            let given = rewritten(upstream, way_in, &link);
            // On an upstream's own port, `/v1` itself cannot be told from `/v1/`.
            if meant.starts_with("/v1/") {
                let asked = as_a_client_reads(given.strip_prefix("http://api.test").unwrap());
                prop_assert_eq!(send(owner, &format!("{start}{asked}")), Some(("api", meant)));
            } else if split_target(&meant).0 != "/v1" {
                prop_assert_eq!(given, link);
            }
        }

        #[test]
        fn fuzz_a_link_to_another_origin_is_unchanged(
            origin in fuzz::word(
                "https://api.test //api.test:81 //api.test.x //api.test@x //x?@api.test //x#@api.test \
                 //x\\@api.test //xapi.test //api.test:65616 ftp://api.test //é"
            ),
            rest in fuzz::mutated(fuzz::pieces("/a /.. //api.test ?u=http://api.test/v1", 3)),
        ) {
            let link = format!("{origin}/v1{rest}");
            prop_assert_eq!(rewritten(&active().upstreams["api"], WayIn::Prefix, &link), link);
        }
    }
}
