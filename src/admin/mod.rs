//! The admin port: health, metrics, and the JSON API.

mod error;
mod gauges;
mod replays;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{delete, get, post};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::hub::Hub;

const MAX_CONNECTIONS: usize = 256;

/// The JSON API. Commands call it over the admin port, or in their own process if no proxy runs.
pub fn api(hub: Arc<Hub>) -> Router {
    Router::new()
        .route("/api/dead-letters/replay", post(replays::start))
        .route("/api/replays/{id}", delete(replays::stop))
        .layer(axum::Extension(replays::Running::default()))
        .with_state(hub)
}

pub async fn serve(listener: TcpListener, hub: Arc<Hub>, recorder: PrometheusHandle) {
    let metrics = async move |State(hub): State<Arc<Hub>>| {
        gauges::publish(&hub).await;
        ([(CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render())
    };
    let router = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(hub.clone())
        .merge(api(hub));
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(router.clone());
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
