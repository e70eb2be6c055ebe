//! The admin port: health, metrics, the JSON API and the dashboard.

mod access;
mod dashboard;
mod dead_letters;
mod error;
mod gauges;
mod replays;
mod status;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post, put};
use axum::{Extension, Json, Router};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tower::Layer;

pub use dead_letters::{IMPORT_KEY, Selection};
pub use status::{Status, UpstreamStatus};

use crate::alerts::Firing;
use crate::hub::Hub;
use crate::ledger::Decision;
use crate::proxy::Refusal;

const MAX_CONNECTIONS: usize = 256;
const JSON_LINES: &str = "application/x-ndjson";

/// The JSON API. Commands call it over the admin port, or in their own process if no proxy runs.
pub fn api(hub: Arc<Hub>) -> Router {
    let decide = |decision| {
        post(async move |State(hub), Json(selection)| {
            dead_letters::decide(hub, decision, selection).await
        })
    };
    Router::new()
        .route("/api/dead-letters", get(dead_letters::list))
        .route("/api/dead-letters/stats", get(dead_letters::stats))
        .route("/api/dead-letters/export", get(dead_letters::export))
        .route("/api/dead-letters/import", post(dead_letters::import))
        .route("/api/dead-letters/discard", decide(Decision::Discard))
        .route("/api/dead-letters/quarantine", decide(Decision::Quarantine))
        .route("/api/dead-letters/purge", decide(Decision::Purge))
        .route("/api/dead-letters/{id}", get(dead_letters::show))
        .route("/api/dead-letters/{id}/body", put(dead_letters::fix))
        .route("/api/dead-letters/replay", post(replays::start))
        .route("/api/replays/{id}", delete(replays::stop))
        .layer(Extension(replays::Running::default()))
        .layer(axum::middleware::map_response(error::as_json))
        .with_state(hub)
}

pub async fn serve(
    listener: TcpListener,
    hub: Arc<Hub>,
    recorder: PrometheusHandle,
    firing: Firing,
) {
    let metrics = async move |State(hub): State<Arc<Hub>>| {
        gauges::publish(&hub).await;
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render())
    };
    let status = Router::new().route("/api/status", get(status::status)).layer(Extension(firing));
    let private = api(hub.clone()).merge(status.with_state(hub.clone()));
    let router = Router::new()
        .route("/", get(dashboard::page))
        .route("/assets/{name}", get(dashboard::asset))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(hub.clone())
        .merge(private.route_layer(from_fn_with_state(hub.clone(), access::require_token)))
        .layer(from_fn_with_state(hub, access::refuse_other_sites));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            continue;
        };
        let Ok(slot) = slots.clone().try_acquire_owned() else {
            let refusal = Refusal::overloaded("too many admin connections are open");
            let _ = stream.into_std().map(|stream| refusal.write_and_close(stream));
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(
            Extension(access::Peer(peer.ip().to_canonical())).layer(router.clone()),
        );
        tokio::spawn(async move {
            let mut builder = hyper::server::conn::http1::Builder::new();
            let _ = builder
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(slot);
        });
    }
}

async fn ready(State(hub): State<Arc<Hub>>) -> (StatusCode, &'static str) {
    match hub.shutdown.drain.is_cancelled() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        false => (StatusCode::OK, "ready\n"),
    }
}

/// A body, for reading by lines.
pub fn reader(body: Body) -> impl tokio::io::AsyncBufRead {
    tokio_util::io::StreamReader::new(body.map_err(std::io::Error::other).into_data_stream())
}
