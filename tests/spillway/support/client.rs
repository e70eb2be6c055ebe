//! The worker's side. Each request has its own connection, so dropping one is a client leaving.

use std::{convert::Infallible, net::SocketAddr};

use bytes::Bytes;
use futures_util::{future::BoxFuture, stream};
use http::{HeaderMap, Response, Version, header::HOST};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::patiently;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// A request being built. Await it for the whole [`Answer`].
#[must_use]
pub struct Request {
    address: SocketAddr,
    head: http::request::Builder,
    body: Body,
}

impl Request {
    /// `target` is sent as written, so a full URL makes an absolute-form request.
    pub fn new(address: SocketAddr, method: &str, target: &str) -> Self {
        Self {
            address,
            head: http::Request::builder().method(method).uri(target),
            body: Body::default(),
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head = self.head.header(name, value);
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = Body::new(Full::new(body.into()));
        self
    }

    /// A body of undeclared length, sent in pieces.
    pub fn chunked(mut self, body: impl Into<Bytes>) -> Self {
        let frames: Vec<_> = (body.into().chunks(10_000))
            .map(|chunk| Ok(Frame::data(Bytes::copy_from_slice(chunk))))
            .collect();
        self.body = Body::new(StreamBody::new(stream::iter(frames)));
        self
    }

    /// Speaks HTTP/2, with prior knowledge.
    pub fn http2(mut self) -> Self {
        let url = format!("http://{}{}", self.address, self.head.uri_ref().unwrap());
        self.head = self.head.version(Version::HTTP_2).uri(url);
        self
    }

    /// Sends in the background. Await the handle for the answer, or drop it to leave.
    pub fn spawn(self) -> AbortOnDropHandle<Answer> {
        spawn(self.into_future())
    }

    /// Returns once the head of the answer has arrived.
    pub async fn stream(self) -> Streaming {
        let head = patiently("the head of an answer", self.open()).await;
        head.unwrap()
    }

    /// Like awaiting the request, where the connection is expected to fail.
    pub async fn try_send(self) -> anyhow::Result<Answer> {
        let what = format!("an answer to {}", self.head.uri_ref().unwrap());
        patiently(&what, async {
            let streaming = self.open().await?;
            let (head, body) = streaming.response.into_parts();
            Ok(Answer {
                status: head.status.as_u16(),
                version: head.version,
                headers: head.headers,
                body: body.collect().await?.to_bytes(),
            })
        })
        .await
    }

    async fn open(self) -> anyhow::Result<Streaming> {
        let mut request = self.head.body(self.body)?;
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let socket = TokioIo::new(socket);
        let (_connection, response) = if request.version() == Version::HTTP_2 {
            let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
            (spawn(connection), sender.send_request(request).await?)
        } else {
            let authority = request.uri().authority();
            let host = authority.map_or(self.address.to_string(), ToString::to_string);
            request.headers_mut().entry(HOST).or_insert(host.parse()?);
            let (mut sender, connection) = http1::handshake(socket).await?;
            (spawn(connection), sender.send_request(request).await?)
        };
        Ok(Streaming { response, _connection })
    }
}

impl IntoFuture for Request {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.try_send().await.unwrap() })
    }
}

fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

/// An answer whose body is still arriving.
pub struct Streaming {
    response: Response<Incoming>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Streaming {
    /// Reads as much as `expected` is long, which must be what arrives.
    pub async fn expect(&mut self, expected: &str) {
        let mut read = Vec::new();
        while read.len() < expected.len() {
            let frame = patiently(expected, self.response.frame()).await;
            let frame = frame.expect("the stream ended early").unwrap();
            read.extend(frame.into_data().unwrap());
        }
        assert_eq!(String::from_utf8_lossy(&read), expected);
    }

    /// The rest of the body, or an error if it was cut short.
    pub async fn rest(self) -> hyper::Result<Bytes> {
        let rest = patiently("the end of a stream", self.response.collect()).await?;
        Ok(rest.to_bytes())
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{self:?}"))
    }

    /// The id on a 202 receipt, after checking the receipt's shape.
    #[track_caller]
    pub fn receipt(&self) -> String {
        assert_eq!(self.status, 202, "{self:?}");
        assert_eq!(self.json()["spillway_id"], self.dead_letter());
        self.dead_letter()
    }

    #[track_caller]
    pub fn attempts(&self) -> usize {
        self.required("spillway-attempts").parse().unwrap()
    }

    pub fn reason(&self) -> Option<&str> {
        self.header("spillway-reason")
    }

    /// The id of the entry that the request was stored as.
    #[track_caller]
    pub fn dead_letter(&self) -> String {
        self.required("spillway-dead-letter").to_owned()
    }

    /// The message of an error that Spillway wrote itself, after checking the error's shape.
    #[track_caller]
    pub fn error_message(&self) -> String {
        assert_eq!(self.required("content-type"), "application/json");
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        let kind = body["error"]["type"].as_str().expect("an error type");
        assert_eq!(kind, self.reason().unwrap_or(kind));
        let message = body["error"]["message"].as_str();
        message.expect("an error message").to_owned()
    }

    #[track_caller]
    fn required(&self, name: &str) -> &str {
        let Some(value) = self.header(name) else {
            panic!("no {name} header in {self:?}");
        };
        value
    }
}
