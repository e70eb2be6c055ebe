//! Starting and stopping replays. A replay's events stream back as JSON Lines.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::error::{ApiError, Result};
use crate::hub::Hub;
use crate::replay::{Options, Replay};
use crate::shutdown::Shutdown;

/// The replays under way, each with the means to stop it.
#[derive(Clone, Default)]
pub struct Running(Arc<Mutex<HashMap<Uuid, Shutdown>>>);

pub async fn start(
    State(hub): State<Arc<Hub>>,
    Extension(Running(running)): Extension<Running>,
    Json(options): Json<Options>,
) -> Result<impl IntoResponse> {
    super::dead_letters::check_ids(&hub, &options.filter).await?;
    let (events, mut received) = mpsc::channel(16);
    let replay = Replay::new(hub.clone(), options, events).map_err(ApiError::bad_request)?;
    let id = replay.id;
    running.lock().insert(id, replay.shutdown.clone());
    hub.tasks.spawn(async move {
        replay.run().await;
        running.lock().remove(&id);
    });
    let line = |event| serde_json::to_string(&event).map(|json| json + "\n");
    let lines = futures_util::stream::poll_fn(move |cx| {
        received.poll_recv(cx).map(|event| event.map(line))
    });
    Ok(([(CONTENT_TYPE, super::JSON_LINES)], Body::from_stream(lines)))
}

/// Its stream goes on until the entries in flight are done, and ends with the summary.
pub async fn stop(
    Extension(Running(running)): Extension<Running>,
    Path(id): Path<Uuid>,
) -> StatusCode {
    if let Some(replay) = running.lock().get(&id) {
        replay.drain.cancel();
    }
    StatusCode::NO_CONTENT
}
