//! What the scripted upstream does with one call.

use std::{io, io::Write, time::Duration};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::stream;
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use tokio::time::sleep;

use super::{Latch, ms};

pub(super) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// An answer, built from [`status`] or [`ok`]; or the lack of one: [`hang_up`], [`never`].
#[derive(Clone, Default)]
pub struct Reply {
    /// `None` closes the connection in place of an answer.
    status: Option<u16>,
    headers: Vec<(String, String)>,
    body: Bytes,
    before_head: Vec<Step>,
    /// Where there are any, these are streamed in place of `body`.
    after_head: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Send(Bytes),
    Pause(Duration),
    WaitFor(Latch),
    Cut,
}

pub fn status(code: u16) -> Reply {
    Reply { status: Some(code), ..Reply::default() }
}

pub fn ok() -> Reply {
    status(200)
}

/// A 429 with this Retry-After.
pub fn throttle(hint: &str) -> Reply {
    status(429).header("retry-after", hint)
}

/// Reads the whole request, then closes the connection without a word.
pub fn hang_up() -> Reply {
    Reply::default()
}

/// Reads the whole request, then stays silent.
pub fn never() -> Reply {
    ok().until(&Latch::default())
}

impl Reply {
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// A whole body, sent with its length.
    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    pub fn json(self, body: serde_json::Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    /// Compresses the whole body given so far.
    pub fn gzipped(self) -> Self {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.body).unwrap();
        self.header("content-encoding", "gzip").body(encoder.finish().unwrap())
    }

    /// Sends the whole body given so far with no declared length.
    pub fn chunked(self) -> Self {
        let body = self.body.clone();
        self.chunk(body)
    }

    /// Delays the head.
    pub fn after(mut self, delay: Duration) -> Self {
        self.before_head.push(Step::Pause(delay));
        self
    }

    /// Holds the head until `latch` is released.
    pub fn until(mut self, latch: &Latch) -> Self {
        self.before_head.push(Step::WaitFor(latch.clone()));
        self
    }

    /// The next piece of a streamed body.
    pub fn chunk(self, data: impl Into<Bytes>) -> Self {
        self.then(Step::Send(data.into()))
    }

    /// A silence in a streamed body.
    pub fn pause(self, delay: Duration) -> Self {
        self.then(Step::Pause(delay))
    }

    /// Holds the rest of a streamed body until `latch` is released.
    pub fn wait_for(self, latch: &Latch) -> Self {
        self.then(Step::WaitFor(latch.clone()))
    }

    /// Drops the connection with the streamed body unfinished.
    pub fn cut(self) -> Self {
        // hyper discards what it has not flushed when a body fails; the pause lets it flush.
        self.pause(ms(10)).then(Step::Cut)
    }

    fn then(mut self, step: Step) -> Self {
        self.after_head.push(step);
        self
    }

    /// Acts the reply out. `guard` is dropped when the reply is finished or abandoned.
    pub(super) async fn play(self, guard: impl Send + 'static) -> io::Result<Response<Body>> {
        for step in self.before_head {
            step.play().await;
        }
        let status = self.status.ok_or(io::ErrorKind::ConnectionAborted)?;
        let mut response = Response::builder().status(status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        let body = if self.after_head.is_empty() {
            Body::new(Full::new(self.body).map_err(io::Error::other))
        } else {
            let state = (self.after_head.into_iter(), guard);
            let frames = stream::unfold(state, |(mut steps, guard)| async move {
                loop {
                    if let Some(data) = steps.next()?.play().await {
                        return Some((data.map(Frame::data), (steps, guard)));
                    }
                }
            });
            Body::new(StreamBody::new(frames))
        };
        Ok(response.body(body).unwrap())
    }
}

impl Step {
    async fn play(self) -> Option<io::Result<Bytes>> {
        match self {
            Self::Send(data) => return Some(Ok(data)),
            Self::Cut => return Some(Err(io::ErrorKind::ConnectionAborted.into())),
            Self::Pause(delay) => sleep(delay).await,
            Self::WaitFor(latch) => latch.released().await,
        }
        None
    }
}
