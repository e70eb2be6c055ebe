//! A response on its way to the client: what has been read of it, then the rest as it comes.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::Instant;

use super::Fault;
use super::link::Link;
use super::pool::Pool;
use crate::memory::{self, Demand};
use crate::message::Gathered;
use crate::telemetry::rarely;
use crate::terms::{Category, Outcome};
use crate::upstream::gate::Slot;

pub struct Reply {
    pub head: http::response::Parts,
    pub body: ReplyBody,
}

impl Reply {
    /// Copies its headers out of the connection's read buffer, which they would keep alive.
    pub fn detach(&mut self) {
        for value in self.head.headers.values_mut() {
            if let Ok(copy) = http::HeaderValue::from_bytes(value.as_bytes()) {
                *value = copy;
            }
        }
    }
}

#[derive(Default)]
pub struct ReplyBody {
    read: Bytes,
    trailers: Option<Box<http::HeaderMap>>,
    rest: Option<Box<Stream>>,
    /// What cut it short after `read`.
    fault: Option<Box<Fault>>,
    /// Whether reading it took bodies in memory past their bound.
    pub is_past_bound: bool,
}

struct Stream {
    incoming: Incoming,
    link: Link,
    pool: Arc<Pool>,
    idle: Duration,
    /// Whether the timer is set for the present silence.
    waiting: bool,
    slot: Option<Slot>,
}

impl From<Bytes> for ReplyBody {
    fn from(read: Bytes) -> Self {
        Self { read, ..Self::default() }
    }
}

impl ReplyBody {
    pub(super) fn streaming(
        incoming: Incoming,
        link: Link,
        pool: Arc<Pool>,
        idle: Duration,
    ) -> Self {
        let ended = incoming.is_end_stream();
        let mut body = Self {
            rest: Some(Box::new(Stream { incoming, link, pool, idle, waiting: false, slot: None })),
            ..Self::default()
        };
        if ended {
            body.end();
        }
        body
    }

    /// Keeps a call's place under `limit.concurrency` until its body ends.
    pub fn hold(&mut self, slot: Option<Slot>) {
        if let Some(stream) = &mut self.rest {
            stream.slot = slot;
        }
    }

    pub fn whole(&self) -> Option<&[u8]> {
        self.is_whole().then_some(&self.read)
    }

    pub fn read_so_far(&self) -> &Bytes {
        &self.read
    }

    pub fn is_whole(&self) -> bool {
        self.rest.is_none() && self.fault.is_none()
    }

    pub(super) fn end_with(&mut self, fault: Fault) {
        (self.rest, self.fault) = (None, Some(Box::new(fault)));
    }

    /// Reads on until the body ends, or more than `limit` bytes of it are held.
    pub async fn read_ahead(&mut self, limit: u64) -> Result<(), Fault> {
        let mut held = Gathered::expecting(self.size_hint().lower().min(limit) as usize);
        held.push(std::mem::take(&mut self.read));
        let mut result = Ok(());
        while result.is_ok()
            && !self.is_whole()
            && !self.is_past_bound
            && held.len() as u64 <= limit
        {
            match poll_fn(|cx| self.poll_rest(cx)).await {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => self.is_past_bound = !held.push(data),
                    Err(frame) => self.trailers = frame.into_trailers().ok().map(Box::new),
                },
                Some(Err(fault)) => result = Err(fault),
                None => {}
            }
        }
        self.read = held.into_bytes();
        result
    }

    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        let Some(Stream { incoming, link, idle, waiting, .. }) = self.rest.as_deref_mut() else {
            return Poll::Ready(self.fault.take().map(|fault| Err(*fault)));
        };
        let mut next_frame = |cx: &mut Context<'_>| Pin::new(&mut *incoming).poll_frame(cx);
        let mut frame = link.peek(&mut next_frame);
        if frame.is_pending() {
            frame = link.drive(cx, next_frame);
        }
        let Poll::Ready(frame) = frame else {
            if !std::mem::replace(waiting, true) {
                link.set_timer(Instant::now() + *idle);
            }
            ready!(link.poll_timer(cx));
            let message = format!("the response stalled for {idle:?} (timeouts.idle)");
            return Poll::Ready(Some(Err(Fault::new(
                Outcome::Unknown,
                Category::Timeout,
                message,
            ))));
        };
        *waiting = false;
        let frame = frame.transpose().map_err(|error| {
            Fault::network(Outcome::Unknown, "the response was cut short", &error)
        })?;
        if frame.is_none() || incoming.is_end_stream() {
            self.end();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn end(&mut self) {
        if let Some(stream) = self.rest.take() {
            stream.pool.put_back(stream.link);
        }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        if self.rest.is_some() && Demand::Stream.is_too_much() {
            rarely!(warn, "cutting a response short: {}", memory::SHORTAGE);
            self.end_with(Fault::new(Outcome::Unknown, Category::Network, memory::SHORTAGE));
        }
        match self.trailers.take() {
            Some(trailers) => Poll::Ready(Some(Ok(Frame::trailers(*trailers)))),
            None => self.poll_rest(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.trailers.is_none() && self.is_whole()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.as_ref().map_or(Some(0), |stream| stream.incoming.size_hint().exact());
        let known = rest.filter(|_| self.trailers.is_none() && self.fault.is_none());
        known.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(rest + self.read.len() as u64))
    }
}
