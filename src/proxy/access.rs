//! Who may use a data port.

use std::net::IpAddr;

use http::request::Parts;
use http::{HeaderValue, StatusCode, Version};

use super::answer::Refusal;
use crate::hub::Active;
use crate::message::cross_site;

pub fn check(
    active: &Active,
    peer: IpAddr,
    head: &Parts,
    host: Option<&HeaderValue>,
) -> Result<(), Refusal> {
    let forbidden =
        |message: String| Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden", message));
    if !peer.is_loopback()
        && !active.config.allow_from.iter().any(|network| network.contains(&peer))
    {
        return forbidden(format!("{peer} is not in allow_from"));
    }
    let host = host.and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_absolute_form = head.version < Version::HTTP_2 && head.uri.authority().is_some();
    // Across a network, clients use any name for this port; there, only a page says Origin.
    let may_be_rebound = || {
        !is_absolute_form && (peer.is_loopback() || head.headers.contains_key(http::header::ORIGIN))
    };
    let is_upstream = |name: &str| {
        active
            .upstreams
            .values()
            .any(|upstream| upstream.settings.url.host().eq_ignore_ascii_case(name))
    };
    if cross_site::is_declared(&head.headers, host)
        || cross_site::public_name(host).is_some_and(|name| may_be_rebound() && !is_upstream(name))
    {
        return forbidden(cross_site::REFUSAL.into());
    }
    Ok(())
}
