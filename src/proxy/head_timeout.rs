//! A limit on the time that a request's head may take, once it has begun.
//!
//! hyper's own limit also closes connections that are merely idle, which races with a client's
//! next request, and it sets a timer for every request. This sets one only for a head that stalls.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Sleep;

use super::answer::Refusal;

/// A small answer is copied into one piece, as `send` is cheaper in the kernel than `writev`.
const JOINED_UP_TO: usize = 16 << 10;

thread_local! {
    static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Steps up when a request is handed to Spillway and again when it is answered: odd in between.
#[derive(Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn step(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

pub struct HeadTimeout {
    stream: TcpStream,
    limit: Duration,
    progress: Progress,
    /// The progress when bytes were last read between requests, unless some were written since.
    unanswered: Option<u64>,
    timer: Option<(u64, Pin<Box<Sleep>>)>,
}

impl HeadTimeout {
    pub fn new(stream: TcpStream, limit: Duration, progress: Progress) -> Self {
        Self { stream, limit, progress, unanswered: None, timer: None }
    }
}

impl AsyncRead for HeadTimeout {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let progress = this.progress.0.load(Relaxed);
        let read = Pin::new(&mut this.stream).poll_read(cx, buf);
        if read.is_ready() {
            this.unanswered = progress.is_multiple_of(2).then_some(progress);
        } else if this.unanswered == Some(progress) {
            this.timer.take_if(|(started_at, _)| *started_at != progress);
            let (_, timer) = this
                .timer
                .get_or_insert_with(|| (progress, Box::pin(tokio::time::sleep(this.limit))));
            ready!(timer.as_mut().poll(cx));
            let _ = this.stream.try_write(&Refusal::timed_out("head", this.limit).into_bytes());
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for HeadTimeout {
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
        let stream = Pin::new(&mut self.stream);
        if bufs.iter().map(|buf| buf.len()).sum::<usize>() > JOINED_UP_TO {
            return stream.poll_write_vectored(cx, bufs);
        }
        JOINED.with_borrow_mut(|joined| {
            joined.clear();
            bufs.iter().for_each(|buf| joined.extend_from_slice(buf));
            stream.poll_write(cx, joined)
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
