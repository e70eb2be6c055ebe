//! Who may use the admin port.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, HOST};
use axum::middleware::Next;
use axum::response::Response;

use super::error::{ApiError, Result};
use crate::hub::Hub;
use crate::message::cross_site;

/// The client's address, as an extension of each of its requests.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

fn forbidden(message: &str) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, "forbidden", message)
}

fn host(request: &Request) -> &str {
    request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

/// For every path.
pub async fn refuse_other_sites(
    State(hub): State<Arc<Hub>>,
    Extension(Peer(peer)): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response> {
    // With a token set, a page that has pointed its own name here still gets nothing private, and
    // an ingress on loopback may pass on any name.
    let is_unguarded = peer.is_loopback() && hub.active.load().config.admin.token.is_none();
    if cross_site::is_declared(request.headers(), host(&request))
        || (is_unguarded && cross_site::public_name(host(&request)).is_some())
    {
        return Err(forbidden(cross_site::REFUSAL));
    }
    Ok(next.run(request).await)
}

/// For the API.
pub async fn require_token(
    State(hub): State<Arc<Hub>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    authorize(&hub, &request)?;
    Ok(next.run(request).await)
}

/// Asks for `admin.token` if one is set, and otherwise for a client on loopback.
pub fn authorize(hub: &Hub, request: &Request) -> Result<()> {
    let Some(token) = hub.active.load().config.admin.token.clone() else {
        let is_local = request.extensions().get().is_some_and(|Peer(peer)| peer.is_loopback());
        return if is_local {
            Ok(())
        } else {
            Err(forbidden("off loopback, the API and the dashboard need admin.token to be set"))
        };
    };
    // Hashes are compared in constant time.
    let hash = |text: &str| blake3::hash(text.as_bytes());
    if bearer_token(request).is_some_and(|given| hash(given) == hash(token.expose())) {
        return Ok(());
    }
    let message = "send admin.token as `Authorization: Bearer TOKEN`";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
}

fn bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
