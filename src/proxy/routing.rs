//! Which upstream a request is for, and what its target is there.

use http::header::UPGRADE;
use http::request::Parts;
use http::{Method, StatusCode, Version};
use percent_encoding::percent_decode_str;

use super::answer::Refusal;
use crate::hub::Active;
use crate::message::{list_items, split_target};
use crate::upstream::Upstream;

pub struct Routed<'a> {
    pub upstream: &'a Upstream,
    pub target: String,
    pub way_in: WayIn,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WayIn {
    Prefix,
    OwnPort,
    /// As through `HTTP_PROXY`.
    AbsoluteForm,
}

pub fn route<'a>(
    active: &'a Active,
    owner: Option<&str>,
    head: &Parts,
) -> Result<Routed<'a>, Refusal> {
    refuse_tunnels(head)?;
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    if !target.starts_with(['/', '?']) {
        return Err(Refusal::bad_request("the target must be a path"));
    }
    let (upstream, target, way_in) = match (head.uri.authority(), owner) {
        // HTTP/2 always names an authority, which is Spillway's own.
        (Some(authority), _) if head.version < Version::HTTP_2 => {
            let (upstream, target) = by_host(active, authority, target)?;
            (upstream, target, WayIn::AbsoluteForm)
        }
        (_, Some(owner)) => (by_name(active, owner)?, target, WayIn::OwnPort),
        (_, None) => {
            let named = target.strip_prefix('/').unwrap_or(target);
            let (name, target) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
            (by_name(active, name)?, target, WayIn::Prefix)
        }
    };
    if !upstream.settings.url.base_path().is_empty() && climbs(split_target(target).0) {
        return Err(Refusal::bad_request(
            "the path has a `..`, which could leave the upstream's base path",
        ));
    }
    Ok(Routed { upstream, target: target.into(), way_in })
}

fn refuse_tunnels(head: &Parts) -> Result<(), Refusal> {
    let message = if head.method == Method::CONNECT {
        "CONNECT is not supported: Spillway cannot retry what it cannot read. Call it with an \
         http:// URL, and it speaks HTTPS to the upstream"
    } else if list_items(&head.headers, UPGRADE)
        .any(|protocol| protocol.eq_ignore_ascii_case("websocket"))
    {
        "WebSocket is not supported: connect to the API directly"
    } else {
        return Ok(());
    };
    Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "not-supported", message))
}

fn by_name<'a>(active: &'a Active, name: &str) -> Result<&'a Upstream, Refusal> {
    active.upstreams.get(name).ok_or_else(|| {
        let known: Vec<_> = active.upstreams.keys().take(20).map(String::as_str).collect();
        not_found(format!(
            "no upstream is named `{name}`; call /NAME/..., where NAME is one of: {}",
            known.join(", ")
        ))
    })
}

/// The upstream with this host and the longest base path that the target is under.
fn by_host<'a, 't>(
    active: &'a Active,
    authority: &http::uri::Authority,
    target: &'t str,
) -> Result<(&'a Upstream, &'t str), Refusal> {
    let under = |upstream: &'a Upstream| {
        let url = &upstream.settings.url;
        // A client reaches an HTTPS upstream by an http:// URL, so a default port stands for both.
        let same_port = authority.port_u16() == url.authority.port_u16()
            || authority.port_u16().unwrap_or(80) == url.port()
            || (authority.port_u16().unwrap_or(80) == 80 && url.port() == 443);
        let is_its_host = same_port && authority.host().eq_ignore_ascii_case(url.authority.host());
        url.strip(target).filter(|_| is_its_host).map(|rest| (upstream, rest))
    };
    active.upstreams.values().filter_map(under).min_by_key(|(_, rest)| rest.len()).ok_or_else(
        || {
            not_found(format!(
                "no upstream's url covers this path on {}; add one to the configuration",
                authority.host()
            ))
        },
    )
}

fn not_found(message: String) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "unknown-upstream", message)
}

/// Whether any server could read a segment of `path` as `..`.
fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| segment.split(';').next() == Some(".."))
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;
    use crate::config::Config;
    use crate::fuzz;

    pub fn active() -> &'static Active {
        static ACTIVE: LazyLock<Active> = LazyLock::new(|| {
            let urls = [("api", "http://api.test/v1"), ("root", "http://root.test")];
            let config = Config::of_urls(urls.map(|(name, url)| (name.into(), url.into())).into());
            Active::new(config.unwrap(), None).unwrap()
        });
        &ACTIVE
    }

    /// The upstream that a request for `uri` goes to, and its path and query there.
    pub fn send(owner: Option<&str>, uri: &str) -> Option<(&'static str, String)> {
        let head = http::Request::get(uri).body(()).ok()?.into_parts().0;
        let Routed { upstream, target, .. } = route(active(), owner, &head).ok()?;
        Some((upstream.name(), upstream.settings.url.join(&target)))
    }

    proptest! {
        #![proptest_config(fuzz::config(256))]

        #[test]
        fn fuzz_a_target_keeps_its_bytes_and_never_leaves_the_base_path(
            (owner, start) in prop::sample::select(
                &[(None, "/api"), (Some("api"), ""), (None, "http://api.test/v1")]
            ),
            rest in fuzz::mutated(fuzz::pieces(r"/ / /a . .. %2e %2E %2f %5C \ ;x ?q=/..", 6)),
        ) {
            let Some(sent) = send(owner, &format!("{start}/{rest}")) else { return Ok(()) };
            prop_assert_eq!(&sent, &("api", format!("/v1/{}", rest.split('#').next().unwrap())));
            // As the most lenient server would read it.
            let mut path = split_target(&sent.1).0.to_lowercase();
            for (spelling, meaning) in [("%2e", "."), ("%2f", "/"), ("%5c", "/"), ("\\", "/"), (";", "/;")] {
                path = path.replace(spelling, meaning);
            }
            prop_assert!(!path.split('/').any(|segment| segment == ".."));
        }
    }
}
