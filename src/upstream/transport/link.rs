//! One exchange on one connection.
//!
//! An HTTP/1 connection has no task of its own: the request that holds it drives it, which saves
//! two wake-ups a request. hyper's channels to it are then polled with a waker that does nothing,
//! as only that driving can make them ready. The timer is always polled with the real one.

use std::error::Error;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::message::{Payload, PayloadBody};
use crate::socket::Socket;

type Tls = TlsStream<BufReader<TcpStream>>;
pub type PlainOrTls = Either<Socket, Box<Tls>>;

type Connection = http1::Connection<TokioIo<PlainOrTls>, PayloadBody>;

pub enum Wire {
    Http1(Box<Http1>),
    Http2(Arc<Http2>),
}

pub struct Http1 {
    sender: http1::SendRequest<PayloadBody>,
    /// None once it has ended.
    connection: Option<Connection>,
    /// False where descriptors are too scarce to keep it for later.
    may_idle: bool,
}

/// Shared by the exchanges on it, so that its reference count is its load.
pub struct Http2 {
    sender: http2::SendRequest<PayloadBody>,
    max_streams: Arc<AtomicUsize>,
    retired: AtomicBool,
}

pub struct Link {
    pub wire: Wire,
    pub opened: Instant,
    /// Whether it has lain in the pool, where nothing watches for the API to close it.
    pub was_idle: bool,
    /// Kept with the connection: moving a timer later is far cheaper than making one.
    timer: Pin<Box<Sleep>>,
}

pub enum Broken {
    /// Proven not to have been processed, so safe to send on another connection.
    Unsent(hyper::Error),
    Failed(hyper::Error),
    TimedOut,
}

fn no_waker() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl Http1 {
    pub fn new(
        sender: http1::SendRequest<PayloadBody>,
        connection: Connection,
        may_idle: bool,
    ) -> Box<Self> {
        Box::new(Self { sender, connection: Some(connection), may_idle })
    }

    fn drive(&mut self, cx: &mut Context<'_>) {
        // Its error also reaches the exchange, through the response or the body.
        if self
            .connection
            .as_mut()
            .is_some_and(|connection| Pin::new(connection).poll(cx).is_ready())
        {
            self.connection = None;
        }
    }

    /// Whether it can be kept for another exchange.
    pub fn is_reusable(&mut self) -> bool {
        if !self.sender.is_ready() {
            self.drive(&mut no_waker());
        }
        self.may_idle && self.connection.is_some() && self.sender.is_ready()
    }
}

impl Http2 {
    pub fn new(
        sender: http2::SendRequest<PayloadBody>,
        mut connection: http2::Connection<TokioIo<Tls>, PayloadBody, TokioExecutor>,
    ) -> Arc<Self> {
        let max_streams = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let announced = max_streams.clone();
        tokio::spawn(poll_fn(move |cx| {
            announced.store(connection.current_max_send_streams(), Relaxed);
            Pin::new(&mut connection).poll(cx)
        }));
        Arc::new(Self { sender, max_streams, retired: AtomicBool::new(false) })
    }

    pub fn is_usable(&self) -> bool {
        !self.retired.load(Relaxed) && !self.sender.is_closed()
    }

    pub fn has_room(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= self.max_streams.load(Relaxed)
    }
}

impl Link {
    pub fn new(wire: Wire, opened: Instant) -> Self {
        Self { wire, opened, was_idle: false, timer: Box::pin(tokio::time::sleep_until(opened)) }
    }

    /// Sends a request and waits for the head of its response, for `patience` after `now` or after
    /// the last progress of a large body.
    pub async fn exchange(
        &mut self,
        request: Request<PayloadBody>,
        payload: &Payload,
        patience: Duration,
        now: Instant,
    ) -> Result<Response<Incoming>, Broken> {
        self.set_timer(now + patience);
        let mut response = pin!(match &mut self.wire {
            Wire::Http1(http1) => Either::Left(http1.sender.try_send_request(request)),
            Wire::Http2(http2) => Either::Right(http2.sender.clone().try_send_request(request)),
        });
        let mut is_sent = false;
        let result = poll_fn(|cx| {
            // Once the answer is here, no waker should be left with hyper: reading the body would
            // wake this task for nothing.
            let mut polled = Poll::Pending;
            if std::mem::replace(&mut is_sent, true) {
                polled = self.drive(&mut no_waker(), |cx| response.as_mut().poll(cx));
            }
            if polled.is_pending() {
                polled = self.drive(cx, |cx| response.as_mut().poll(cx));
            }
            if let Poll::Ready(response) = polled {
                return Poll::Ready(response.map_err(Broken::from));
            }
            loop {
                ready!(self.poll_timer(cx));
                match payload.last_progress().map(|at| at + patience) {
                    Some(later) if later > self.timer.deadline() => self.set_timer(later),
                    _ => return Poll::Ready(Err(Broken::TimedOut)),
                }
            }
        });
        // After silence or a refusal, a shared connection may be dead or going away.
        result.await.inspect_err(|broken| {
            if let (Wire::Http2(http2), Broken::TimedOut | Broken::Unsent(_)) = (&self.wire, broken)
            {
                http2.retired.store(true, Relaxed);
            }
        })
    }

    /// Polls something that this connection feeds.
    pub fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        match &mut self.wire {
            Wire::Http1(http1) => {
                http1.drive(cx);
                poll(&mut no_waker())
            }
            Wire::Http2(_) => poll(cx),
        }
    }

    /// Takes what the connection has already delivered, without driving it.
    pub fn peek<T>(&self, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        if matches!(self.wire, Wire::Http1(_)) { poll(&mut no_waker()) } else { Poll::Pending }
    }

    pub fn set_timer(&mut self, at: Instant) {
        self.timer.as_mut().reset(at);
    }

    pub fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.as_mut().poll(cx)
    }
}

impl<T> From<TrySendError<T>> for Broken {
    fn from(mut failure: TrySendError<T>) -> Self {
        let handed_back = failure.take_message().is_some();
        let error = failure.into_error();
        // h2 gives a graceful GOAWAY only to the streams that the server says it did not take.
        let refused =
            error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|h2| {
                let graceful = h2.is_go_away() && h2.reason() == Some(h2::Reason::NO_ERROR);
                h2.is_remote() && (graceful || h2.reason() == Some(h2::Reason::REFUSED_STREAM))
            });
        if handed_back || refused { Self::Unsent(error) } else { Self::Failed(error) }
    }
}
