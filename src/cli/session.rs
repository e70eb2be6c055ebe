//! The one path by which commands change entries: the admin API, served by the proxy that holds
//! the store or, if none does, by the same code in this process.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use axum::Router;
use axum::body::Body;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::request::Builder;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::config::{Config, ConfigError, Secret, Source};
use crate::hub::{Active, Hub};
use crate::ledger::Ledger;
use crate::store::Store;

pub enum Session {
    /// The running proxy's admin address, and its token.
    Proxy(SocketAddr, Option<Secret>),
    /// This process holds the store.
    Here(Router, Arc<Hub>),
}

/// Whether a command calls upstreams, and so needs their settings and variables.
#[derive(PartialEq)]
pub enum Needs {
    StoreOnly,
    Upstreams,
}

impl Session {
    /// Runs `work`, then lets what this process began reach the store, whatever became of it.
    pub async fn during<T>(
        source: &Source,
        needs: Needs,
        work: impl AsyncFnOnce(&Self) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let session = Self::open(source, needs).await?;
        let result = work(&session).await;
        if let Self::Here(_, hub) = session {
            hub.shutdown.drain.cancel();
            hub.tasks.close();
            hub.tasks.wait().await;
            hub.ledger.store.writer().checkpoint().await;
        }
        result
    }

    async fn open(source: &Source, needs: Needs) -> anyhow::Result<Self> {
        let settings = source.load_store()?;
        if let Some(address) = Store::holder(&settings.dir) {
            return Ok(Self::Proxy(address, source.load_token()?));
        }
        let ledger = Ledger::open(&settings).await;
        let ledger = ledger.with_context(|| settings.cannot_open())?;
        let config = match needs {
            Needs::Upstreams if source.has_file() => source.load()?,
            // A proxy run from flags alone leaves only its entries to say where they were going.
            Needs::Upstreams => Config::of_urls(ledger.store.read(|db| db.upstream_urls()).await?)?,
            Needs::StoreOnly => Config::of_urls(Vec::new())?,
        };
        let hub = Hub::new(Active::new(config, None)?, ledger);
        Ok(Self::Here(crate::admin::api(hub.clone()), hub))
    }

    /// The body of a successful answer. A 400 is the user's mistake, and so a `ConfigError`.
    pub async fn call(&self, request: Builder, body: Body) -> anyhow::Result<Body> {
        let request = request.header(HOST, "localhost").header(CONTENT_TYPE, "application/json");
        let response = match self {
            Self::Here(api, _) => api.clone().oneshot(request.body(body)?).await?,
            Self::Proxy(address, None) => send(*address, request.body(body)?).await?,
            Self::Proxy(address, Some(token)) => {
                let request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
                send(*address, request.body(body)?).await?
            }
        };
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let error: serde_json::Value = json(body).await.unwrap_or_default();
        let message =
            error["error"]["message"].as_str().map_or(head.status.to_string(), Into::into);
        if head.status == StatusCode::BAD_REQUEST {
            bail!(ConfigError(message));
        }
        Err(anyhow!(message))
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Body> {
        self.call(Request::get(path), Body::empty()).await
    }

    pub async fn post(&self, path: &str, json: &impl Serialize) -> anyhow::Result<Body> {
        self.call(Request::post(path), serde_json::to_vec(json)?.into()).await
    }
}

async fn send(address: SocketAddr, request: Request<Body>) -> anyhow::Result<Response<Body>> {
    let stream = TcpStream::connect(address).await.with_context(|| {
        format!("a proxy holds the store, but its admin port {address} does not answer")
    })?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?.map(Body::new))
}

pub async fn json<T: DeserializeOwned>(body: Body) -> anyhow::Result<T> {
    Ok(serde_json::from_slice(&body.collect().await?.to_bytes())?)
}
