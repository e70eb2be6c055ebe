//! Whom a delivery is for, and what can end it early.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use crate::shutdown::Shutdown;
use crate::terms::Reason;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// A client waits for the API's answer.
    Live,
    /// A client waits, but would take a receipt: it never waits for an outage to end.
    Accepting,
    /// Spillway resends an entry, once.
    Redelivery { tried_before: bool },
    /// An operator resends an entry.
    Replay { may_probe: bool, may_retry: bool },
}

impl Role {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Live | Self::Accepting)
    }
}

/// Whether a request's client has left. It keeps no waker: whoever sets it must then have the
/// request polled again, as moving it to a task of its own does.
#[derive(Clone, Default)]
pub struct Departure(Arc<AtomicBool>);

impl Departure {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn has_happened(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn happened(&self) -> impl Future<Output = ()> {
        poll_fn(|_| if self.has_happened() { Poll::Ready(()) } else { Poll::Pending })
    }
}

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub role: Role,
    pub departure: &'a Departure,
    pub shutdown: &'a Shutdown,
}

impl Caller<'_> {
    /// Ends when there is no more point in waiting.
    pub async fn stops_waiting(self) -> Reason {
        tokio::select! {
            biased;
            () = self.departure.happened() => Reason::ClientGone,
            () = self.shutdown.drain.cancelled() => Reason::Shutdown,
        }
    }
}
