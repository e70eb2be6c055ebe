//! The endpoints that have a request under way which is watching for its twins.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::identity::Endpoint;

pub struct Watched {
    total: AtomicU32,
    by_first_byte: [AtomicU32; 256],
}

pub struct Watch<'a>([&'a AtomicU32; 2]);

impl Default for Watched {
    fn default() -> Self {
        Self { total: AtomicU32::new(0), by_first_byte: [const { AtomicU32::new(0) }; 256] }
    }
}

impl Watched {
    pub fn is_empty(&self) -> bool {
        self.total.load(SeqCst) == 0
    }

    pub fn may_hold(&self, endpoint: Endpoint) -> bool {
        self.by_first_byte[usize::from(endpoint[0])].load(SeqCst) > 0
    }

    pub fn add(&self, endpoint: Endpoint) -> Watch<'_> {
        let counts = [&self.total, &self.by_first_byte[usize::from(endpoint[0])]];
        counts.iter().for_each(|count| _ = count.fetch_add(1, SeqCst));
        Watch(counts)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|count| _ = count.fetch_sub(1, SeqCst));
    }
}
