//! `/api/dead-letters`: the operations of `spillway dlq`.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::{ApiError, Result};
use super::{JSON_LINES, reader};
use crate::hub::Hub;
use crate::ledger::{Decided, Decision, Export, Imported, View, gist};
use crate::message::PayloadWriter;
use crate::stamp::Stamp;
use crate::store::{Db, Entry, Filter, Key, Pager, Stats, StoreError};
use crate::terms;

/// The key of the store that an import came from, in base64, where it is not this store's.
pub const IMPORT_KEY: &str = "spillway-import-key";
const PAGE: u64 = 100;
const MAX_PAGE: u64 = 1000;

#[derive(Serialize)]
pub struct Page {
    entries: Vec<Listed>,
    /// The value of `after` for the next page, if there may be one.
    next: Option<i64>,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    entry: Entry,
    gist: String,
}

/// The entries that a decision is about.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub filter: Filter,
    /// Says that an empty filter is meant.
    pub all: bool,
    pub note: Option<String>,
}

/// The filter in a query, with the cursor `after`. `ids` is a list with commas.
fn query(uri: &Uri) -> Result<(Filter, i64)> {
    let (mut ids, mut after) = (Vec::new(), 0);
    let mut rest = form_urlencoded::Serializer::new(String::from("/?"));
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        let invalid = || ApiError::bad_request(format!("{name}: `{value}` is not valid"));
        match &*name {
            "ids" => {
                let parse = |id: &str| id.parse().map_err(|_| invalid());
                ids = value.split(',').map(parse).collect::<Result<_>>()?;
            }
            "after" => after = value.parse::<u32>().map_err(|_| invalid())?.into(),
            _ => _ = rest.append_pair(&name, &value),
        }
    }
    let rest = rest.finish().parse().map_err(|_| ApiError::bad_request("the query is too long"))?;
    let filter = Filter { ids, ..Query::<Filter>::try_from_uri(&rest)?.0 };
    Ok((filter.or_states(&terms::State::OPEN), after))
}

pub async fn list(State(hub): State<Arc<Hub>>, uri: Uri) -> Result<Json<Page>> {
    let (filter, after) = query(&uri)?;
    let most = filter.limit.unwrap_or(PAGE).min(MAX_PAGE);
    let mut pager = Pager::new(Filter { limit: Some(most), ..filter });
    pager.after = after;
    let page = hub.ledger.store.read(move |db| {
        let mut entries = Vec::new();
        while let page = pager.next_page(db)?
            && !page.is_empty()
        {
            entries.extend(page.into_iter().map(|entry| Listed { gist: gist(db, &entry), entry }));
        }
        let is_full = entries.len() as u64 == most;
        let next = if is_full { entries.last().map(|last| last.entry.seq) } else { None };
        Ok(Page { entries, next })
    });
    Ok(Json(page.await?))
}

pub async fn stats(State(hub): State<Arc<Hub>>, uri: Uri) -> Result<Json<Stats>> {
    let (filter, _) = query(&uri)?;
    Ok(Json(hub.ledger.store.read(move |db| db.stats(&filter, Stamp::now())).await?))
}

#[derive(Deserialize)]
pub struct Reveal {
    #[serde(default)]
    reveal: bool,
}

pub async fn show(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<Uuid>,
    Query(Reveal { reveal }): Query<Reveal>,
) -> Result<Json<View>> {
    let read = move |db: &Db| db.entry(id)?.map(|entry| View::read(db, entry, reveal)).transpose();
    hub.ledger.store.read(read).await?.map(Json).ok_or(ApiError::no_entry(id))
}

pub async fn decide(
    hub: Arc<Hub>,
    decision: Decision,
    Selection { filter, all, note }: Selection,
) -> Result<Json<Decided>> {
    if filter == Filter::default() && !all && decision != Decision::Purge {
        return Err(ApiError::bad_request(format!("{decision} needs ids, a filter, or --all")));
    }
    check_ids(&hub, &filter).await?;
    Ok(Json(hub.ledger.decide(decision, filter, note).await?))
}

/// Fails with 404 if the filter names an entry that does not exist.
pub async fn check_ids(hub: &Hub, filter: &Filter) -> Result<()> {
    let filter = filter.clone();
    match hub.ledger.store.read(move |db| db.unknown_id(&filter)).await? {
        Some(id) => Err(ApiError::no_entry(id)),
        None => Ok(()),
    }
}

/// Replaces an entry's body with the request's.
pub async fn fix(
    State(hub): State<Arc<Hub>>,
    Path(id): Path<Uuid>,
    mut body: Body,
) -> Result<StatusCode> {
    check_ids(&hub, &Filter { ids: vec![id], ..Filter::default() }).await?;
    let store = &hub.ledger.store;
    let spool_error = |error| StoreError::Io(format!("{error}"));
    let mut payload = PayloadWriter::new(store.dir());
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::bad_request(error.to_string()))?;
        payload.push(frame.into_data().unwrap_or_default()).await.map_err(spool_error)?;
        if payload.len() > store.settings.max_size.0 {
            return Err(StoreError::Full("the body is larger than store.max_size").into());
        }
    }
    if hub.ledger.fix(id, &payload.finish().await.map_err(spool_error)?).await? {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(ApiError::new(StatusCode::CONFLICT, "conflict", "it is closed, or being resent"))
}

pub async fn export(State(hub): State<Arc<Hub>>, uri: Uri) -> Result<impl IntoResponse> {
    let (filter, _) = query(&uri)?;
    let pieces = futures_util::stream::try_unfold(Export::new(filter), move |mut export| {
        let ledger = hub.ledger.clone();
        async move {
            let next = |db: &Db| Ok((export.next_piece(db)?, export));
            let (piece, export) = ledger.store.read(next).await?;
            Ok::<_, StoreError>((!piece.is_empty()).then_some((piece, export)))
        }
    });
    Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(pieces)))
}

pub async fn import(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    lines: Body,
) -> Result<Json<Imported>> {
    let other_key = headers.get(IMPORT_KEY).map(import_key).transpose()?;
    let key = other_key.as_ref().unwrap_or(&hub.ledger.store.key);
    Ok(Json(hub.ledger.import(reader(lines), key).await?))
}

fn import_key(header: &HeaderValue) -> Result<Key> {
    let refuse = |why| ApiError::bad_request(format!("the key {why}"));
    let secret = BASE64_STANDARD.decode(header).map_err(|error| refuse(error.to_string()))?;
    Key::new(&secret).map_err(refuse)
}
