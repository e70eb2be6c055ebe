//! One client's connection, in HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use super::answer::Refusal;
use super::exchange;
use super::stream::{ClientStream, Progress};
use crate::hub::Hub;
use crate::shutdown::Shutdown;
use crate::telemetry::rarely;
use crate::upstream::{Departure, ReplyBody};

const MAX_HEAD: u32 = 64 << 10;
const MAX_STREAMS: u32 = 1024;
/// At shutdown, a connection stays open this long for a request that is already on its way.
const LAST_CALL: Duration = Duration::from_millis(200);

/// What a connection's requests share.
pub struct Client {
    pub hub: Arc<Hub>,
    pub shutdown: Shutdown,
    pub peer: IpAddr,
    /// The upstream whose own port this is.
    pub owner: Option<Arc<str>>,
    pub progress: Progress,
}

pub async fn serve(stream: TcpStream, client: Arc<Client>) {
    let _ = stream.set_nodelay(true);
    let closing = async {
        client.shutdown.drain.cancelled().await;
        tokio::time::sleep(LAST_CALL).await;
    };
    let (mut closing, mut start) = (pin!(closing), [0; 4]);
    tokio::select! {
        biased;
        _ = stream.peek(&mut start) => {}
        () = &mut closing => return,
    }
    let service = service_fn(|request| Handling::new(&client, request));
    let served = if &start == b"PRI " {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .auto_date_header(false)
            .max_header_list_size(MAX_HEAD)
            .max_concurrent_streams(MAX_STREAMS);
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        Box::pin(until_closed(connection, closing, |connection| connection.graceful_shutdown()))
            .await
    } else {
        let limit = client.hub.active.load().config.client_timeout;
        let io = TokioIo::new(ClientStream::new(stream, limit, &client.progress));
        let mut builder = http1::Builder::new();
        builder
            .auto_date_header(false)
            .header_read_timeout(None)
            .half_close(true)
            // It is kept while the connection is idle.
            .max_buf_size(MAX_HEAD as usize)
            .max_header_size(MAX_HEAD as usize);
        until_closed(builder.serve_connection(io, service), closing, |connection| {
            connection.graceful_shutdown()
        })
        .await
    };
    if let Err(error) = served
        && error.is_parse()
    {
        metrics::counter!("spillway_bad_requests_total", "type" => "malformed").increment(1);
        rarely!(warn, %error, "a client sent a request that cannot be read");
    }
}

async fn until_closed<C: Future>(
    connection: C,
    closing: impl Future,
    close: impl FnOnce(Pin<&mut C>),
) -> C::Output {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        served = &mut connection => return served,
        _ = closing => close(connection.as_mut()),
    }
    connection.await
}

/// A request being handled. hyper drops this when the client leaves, but a write under way must
/// finish and a failure must be stored, so the rest then runs as a task of its own.
struct Handling {
    exchange: Option<BoxFuture<'static, Result<Response<ReplyBody>, Refusal>>>,
    departure: Departure,
    is_http1: bool,
    client: Arc<Client>,
}

impl Handling {
    fn new(client: &Arc<Client>, request: Request<Incoming>) -> Self {
        client.progress.began();
        let departure = Departure::default();
        let is_http1 = request.version() < Version::HTTP_2;
        // Built in place: `Box::pin` would copy kilobytes that are not yet in use.
        let exchange = Box::into_pin(Box::write(
            Box::new_uninit(),
            exchange::handle(client.clone(), request, departure.clone()),
        ));
        Self { exchange: Some(exchange), departure, is_http1, client: client.clone() }
    }
}

impl Future for Handling {
    type Output = Result<Response<ReplyBody>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(exchange) = &mut self.exchange else { return Poll::Pending };
        let mut response =
            ready!(exchange.as_mut().poll(cx)).unwrap_or_else(Refusal::into_response);
        if self.is_http1 && self.client.shutdown.drain.is_cancelled() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.exchange = None;
        self.client.progress.answered();
        Poll::Ready(Ok(response))
    }
}

impl Drop for Handling {
    fn drop(&mut self) {
        if let Some(exchange) = self.exchange.take().filter(|_| !std::thread::panicking()) {
            self.departure.set();
            self.client.hub.tasks.spawn(exchange);
        }
    }
}
