//! A lane for each credential that the API has given a sign about.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use http::HeaderName;
use http::header::AUTHORIZATION;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::turnstile::Turnstile;
use crate::policy::gate::Lane;
use crate::upstream::Delivery;

/// Past this, a request still waits out its own hint, but holds no other.
const MAX_LANES: usize = 50_000;
const KEY_HEADERS: [&str; 6] =
    ["api-key", "apikey", "access-token", "auth-token", "private-token", "subscription-key"];

pub type LaneQueue = Arc<Turnstile<Lane>>;

/// What the gate knows a request by.
#[derive(Clone, Copy)]
pub struct Keys {
    pub credential: u64,
    pub path: u64,
    pub target: u64,
}

impl Keys {
    /// The credential is the auth header alone: cookies and signatures differ with each request.
    pub fn of(delivery: &Delivery) -> Self {
        let request = delivery.request;
        let added = delivery.upstream.headers.with(delivery.overrides);
        let sent = || added.as_deref().into_iter().chain([&request.headers]).flatten();
        let is_key = |name: &HeaderName| KEY_HEADERS.iter().any(|end| name.as_str().ends_with(end));
        let credential = sent()
            .find(|(name, _)| *name == AUTHORIZATION)
            .or_else(|| sent().find(|(name, _)| is_key(name)));
        let credential = credential.map_or(0, |(_, value)| digest(value.as_bytes()));
        Self {
            credential,
            path: digest(request.path().as_bytes()),
            target: digest(request.target.as_bytes()),
        }
    }
}

/// The same in every process, and one-way, as a fleet passes these through Redis.
fn digest(bytes: &[u8]) -> u64 {
    blake3::hash(bytes).as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

#[derive(Default)]
pub struct Lanes {
    by_credential: RwLock<HashMap<u64, LaneQueue>>,
    /// While there is no lane, requests take no lock.
    any: AtomicBool,
    /// Calls under way that no lane counts.
    pub uncounted: AtomicU32,
    pub announce: OnceLock<super::sharing::Announce>,
}

impl Lanes {
    pub fn any(&self) -> bool {
        self.any.load(SeqCst)
    }

    pub fn get(&self, credential: u64) -> Option<LaneQueue> {
        self.by_credential.read().get(&credential).cloned()
    }

    /// None if there are too many lanes to make another.
    pub fn get_or_make(&self, credential: u64, now: Instant) -> Option<LaneQueue> {
        self.get(credential).or_else(|| {
            let mut lanes = self.by_credential.write();
            // With several credentials, the calls under way are mostly the others'.
            let under_way = if lanes.is_empty() { self.uncounted.load(SeqCst) } else { 0 };
            let make = || Arc::new(Turnstile::new(Lane::new(under_way, now.into_std())));
            self.any.store(true, SeqCst);
            (lanes.len() < MAX_LANES).then(|| lanes.entry(credential).or_insert_with(make).clone())
        })
    }

    pub fn all(&self) -> Vec<LaneQueue> {
        self.by_credential.read().values().cloned().collect()
    }

    /// Drops the lanes that have nothing to say and that nobody is using.
    pub fn sweep(&self) {
        if self.any() {
            let (mut lanes, now) = (self.by_credential.write(), Instant::now().into_std());
            lanes.retain(|_, queue| {
                !queue.look(|lane, _| lane.is_idle(now)) || Arc::strong_count(queue) > 1
            });
            self.any.store(!lanes.is_empty(), SeqCst);
        }
    }
}
