//! The dashboard's files, which are part of the binary. They hold no data: that comes from the API.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};

use super::access::authorize;
use crate::hub::Hub;

macro_rules! assets {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("dashboard/", $name)))),*] };
}
const ASSETS: &[(&str, &str)] = assets![
    "style.css",
    "main.js",
    "actions.js",
    "api.js",
    "dom.js",
    "charts.js",
    "overview.js",
    "triage.js",
    "entry.js"
];

fn file(status: StatusCode, kind: &'static str, text: &'static str) -> Response {
    let policy = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, policy),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    (status, headers, text).into_response()
}

/// A browser cannot send a token as it opens a page, so the page is its own refusal, and asks.
pub async fn page(State(hub): State<Arc<Hub>>, request: Request) -> Response {
    let status = match authorize(&hub, &request) {
        Ok(()) => StatusCode::OK,
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => refusal.status,
        Err(refusal) => return refusal.into_response(),
    };
    file(status, "text/html; charset=utf-8", include_str!("dashboard/index.html"))
}

pub async fn asset(Path(name): Path<String>) -> Result<Response, StatusCode> {
    let (_, text) = ASSETS.iter().find(|(known, _)| *known == name).ok_or(StatusCode::NOT_FOUND)?;
    let kind = if name.ends_with(".css") {
        "text/css; charset=utf-8"
    } else {
        "text/javascript; charset=utf-8"
    };
    Ok(file(StatusCode::OK, kind, text))
}
