//! The connections that one thread keeps to one upstream.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::link::{Http2, Link, Wire};

/// Aligned so that two workers' pools share no cache line. Only the sweep contends for its lock.
#[derive(Default)]
#[repr(align(128))]
pub struct Pool {
    connections: Mutex<Connections>,
    /// Held while connecting to an upstream that speaks HTTP/2, where one connection serves all.
    pub connecting: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Connections {
    /// The most recently used last.
    idle: Vec<Link>,
    shared: Vec<(Arc<Http2>, Instant)>,
    speaks_http2: bool,
}

impl Pool {
    pub fn take(&self, max_age: Duration, now: Instant) -> Option<Link> {
        let Connections { idle, shared, .. } = &mut *self.connections.lock();
        while let Some(link) = idle.pop() {
            if now < link.opened + max_age {
                return Some(link);
            }
        }
        shared.retain(|(http2, opened)| now < *opened + max_age && http2.is_usable());
        let (http2, opened) = shared.iter().find(|(http2, _)| http2.has_room())?;
        Some(Link::new(Wire::Http2(http2.clone()), *opened))
    }

    /// Takes a new connection into use. Where many were opened at once and one can serve them
    /// all, that one is returned.
    pub fn adopt(&self, wire: Wire, now: Instant) -> Link {
        let connections = &mut *self.connections.lock();
        connections.speaks_http2 = matches!(wire, Wire::Http2(_));
        if let Wire::Http2(new) = &wire {
            match connections.shared.iter().find(|(http2, _)| http2.is_usable() && http2.has_room())
            {
                Some((http2, opened)) => return Link::new(Wire::Http2(http2.clone()), *opened),
                None => connections.shared.push((new.clone(), now)),
            }
        }
        Link::new(wire, now)
    }

    pub fn speaks_http2(&self) -> bool {
        self.connections.lock().speaks_http2
    }

    /// Takes back a link whose response has been read to its end.
    pub fn put_back(&self, mut link: Link) {
        if let Wire::Http1(http1) = &mut link.wire
            && http1.is_reusable()
        {
            link.was_idle = true;
            self.connections.lock().idle.push(link);
        }
    }

    /// Closes the connections that are too old to be used again.
    pub fn sweep(&self, max_age: Duration, now: Instant) {
        let Connections { idle, shared, .. } = &mut *self.connections.lock();
        idle.retain(|link| now < link.opened + max_age);
        shared.retain(|(_, opened)| now < *opened + max_age);
    }
}
