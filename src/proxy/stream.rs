//! A client's HTTP/1 socket, which sees two things more cheaply than hyper would.
//!
//! A head that stalls: hyper's own limit sets a timer for every request, and it also closes
//! connections that are merely idle, which races with a client's next request.
//!
//! A client that leaves: hyper would read ahead, into a second buffer for every request.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

use super::answer::Refusal;
use crate::memory::Demand;
use crate::socket::Socket;

/// How far Spillway is with a connection's requests.
#[derive(Default)]
pub struct Progress {
    /// Steps up when a request is handed over and again when it is answered: odd in between.
    steps: AtomicU64,
    is_body_unread: AtomicBool,
}

impl Progress {
    pub fn began(&self) {
        self.steps.fetch_add(1, Relaxed);
        self.is_body_unread.store(true, Relaxed);
    }

    pub fn read_body(&self) {
        self.is_body_unread.store(false, Relaxed);
    }

    pub fn answered(&self) {
        self.steps.fetch_add(1, Relaxed);
        self.read_body();
    }
}

pub struct ClientStream<'a> {
    stream: Socket,
    limit: Duration,
    progress: &'a Progress,
    /// The progress when bytes were last read between requests, unless some were written since.
    unanswered: Option<u64>,
    timer: Option<(u64, Pin<Box<Sleep>>)>,
}

impl<'a> ClientStream<'a> {
    pub fn new(stream: TcpStream, limit: Duration, progress: &'a Progress) -> Self {
        Self { stream: Socket::new(stream), limit, progress, unanswered: None, timer: None }
    }

    /// Answers a request that hyper has not seen whole, and ends the connection.
    fn refuse(&mut self, cx: &mut Context<'_>, refusal: Refusal) -> Poll<io::Result<()>> {
        let _ = Pin::new(&mut self.stream).poll_write(cx, &refusal.into_bytes());
        Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl AsyncRead for ClientStream<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let progress = this.progress.steps.load(Relaxed);
        let is_head_unfinished = this.unanswered == Some(progress);
        if is_head_unfinished && Demand::Request.is_too_much() {
            return this.refuse(cx, Refusal::short_of_memory());
        }
        let read = Pin::new(&mut this.stream).poll_read(cx, buf);
        if read.is_ready() {
            this.unanswered = progress.is_multiple_of(2).then_some(progress);
        } else if is_head_unfinished {
            this.timer.take_if(|(started_at, _)| *started_at != progress);
            let (_, timer) = this
                .timer
                .get_or_insert_with(|| (progress, Box::pin(tokio::time::sleep(this.limit))));
            ready!(timer.as_mut().poll(cx));
            return this.refuse(cx, Refusal::timed_out("head", this.limit));
        }
        read
    }
}

impl AsyncWrite for ClientStream<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[io::IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.unanswered = None;
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes each time that it is polled, so this is where to watch for the client's close.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        // The end of a body may still be in hyper's buffer. One that is cut short, hyper reports.
        if !self.progress.is_body_unread.load(Relaxed) && self.stream.has_ended(cx) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
