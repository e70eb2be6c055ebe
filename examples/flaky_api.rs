//! A small API that fails on purpose, to try Spillway against: `cargo run --example flaky_api`.

use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

const ADDRESS: &str = "127.0.0.1:7480";
const ROUTES: &str = "
  GET  /flaky    fails twice with 503, then succeeds, over and over
  POST /orders   stores a JSON order
  GET  /orders   lists the orders
  POST /down     starts an outage, in which all other calls get 503
  POST /up       ends it
";

#[derive(Default)]
struct Api {
    down: bool,
    flaky_calls: u64,
    orders: Vec<Value>,
}

impl Api {
    fn answer(&mut self, method: &str, path: &str, body: &[u8]) -> (StatusCode, Value) {
        match (method, path) {
            ("POST", "/down" | "/up") => {
                self.down = path == "/down";
                (StatusCode::OK, json!({ "down": self.down }))
            }
            _ if self.down => error(StatusCode::SERVICE_UNAVAILABLE, "down until POST /up"),
            ("GET", "/flaky") => self.flaky(),
            ("POST", "/orders") => self.store_order(body),
            ("GET", "/orders") => (StatusCode::OK, json!(self.orders)),
            _ => error(StatusCode::NOT_FOUND, "try /flaky, /orders, /down or /up"),
        }
    }

    fn flaky(&mut self) -> (StatusCode, Value) {
        self.flaky_calls += 1;
        if self.flaky_calls.is_multiple_of(3) {
            (StatusCode::OK, json!({ "message": "third time lucky" }))
        } else {
            error(StatusCode::SERVICE_UNAVAILABLE, "try again")
        }
    }

    fn store_order(&mut self, body: &[u8]) -> (StatusCode, Value) {
        let Ok(order) = serde_json::from_slice::<Value>(body) else {
            return error(StatusCode::BAD_REQUEST, "an order must be JSON");
        };
        let stored = json!({ "id": self.orders.len() + 1, "order": order });
        self.orders.push(stored.clone());
        (StatusCode::CREATED, stored)
    }
}

fn error(status: StatusCode, message: &str) -> (StatusCode, Value) {
    (status, json!({ "error": message }))
}

async fn handle(
    api: &Mutex<Api>,
    request: Request<Incoming>,
) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let (method, path) = (head.method.as_str(), head.uri.path());
    let (status, answer) = api.lock().answer(method, path, &body);
    println!("{method:<4} {path:<8} {status}");

    let mut response = Response::new(Full::from(format!("{answer}\n")));
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, json);
    if status == StatusCode::SERVICE_UNAVAILABLE {
        // This says that the API did not act. Without it, a POST would need a review before a replay.
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    Ok(response)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let listener =
        TcpListener::bind(ADDRESS).await.with_context(|| format!("cannot listen on {ADDRESS}"))?;
    println!("A flaky API is listening on http://{ADDRESS}\n{ROUTES}");

    let api = Arc::new(Mutex::new(Api::default()));
    loop {
        let (stream, _) = listener.accept().await?;
        let api = Arc::clone(&api);
        tokio::spawn(async move {
            let service = service_fn(|request| handle(&api, request));
            let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            if let Err(error) = connection.await {
                eprintln!("a connection failed: {error}");
            }
        });
    }
}
