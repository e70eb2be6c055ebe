//! A queue in which only the first asks to pass, so that waiters leave in order and are woken one
//! at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// Whether it is a stored request, then its arrival: live requests go first, oldest first.
pub type Rank = (bool, Instant);

/// A newcomer that ranks ahead of this many is not told its place: counting them holds the lock.
const MAX_OVERTAKEN: usize = 128;

/// A state `S`, and those who wait for it to let them pass.
pub struct Turnstile<S> {
    inner: Mutex<Inner<S>>,
    everyone: Notify,
}

struct Inner<S> {
    state: S,
    queue: BTreeMap<(Rank, u64), Arc<Notify>>,
    joined: u64,
}

/// What a waiter does next.
pub enum Step<T> {
    Done(T),
    /// Until this time, or until something changes.
    Wait(Option<Instant>),
}

/// Where a waiter stands.
#[derive(Clone, Copy)]
pub struct Standing {
    pub is_first: bool,
    /// For a newcomer at the back, how many are ahead of it. Otherwise 0.
    pub newly_behind: usize,
    pub now: Instant,
}

impl<S: Default> Default for Turnstile<S> {
    fn default() -> Self {
        Self::new(S::default())
    }
}

impl<S> Turnstile<S> {
    pub fn new(state: S) -> Self {
        Self {
            inner: Mutex::new(Inner { state, queue: BTreeMap::new(), joined: 0 }),
            everyone: Notify::new(),
        }
    }

    /// Asks `decide` on arrival, on becoming first, and whenever the state may have changed.
    pub async fn pass<T>(
        &self,
        rank: Rank,
        mut decide: impl FnMut(&mut S, Standing) -> Step<T>,
    ) -> T {
        let mut spot = Spot { turnstile: self, key: None };
        loop {
            let everyone = self.everyone.notified();
            let (until, own) = {
                let Inner { state, queue, joined } = &mut *self.inner.lock();
                let key = spot.key.unwrap_or((rank, *joined));
                let is_first = queue.first_key_value().is_none_or(|(first, _)| key <= *first);
                let overtaken = queue.range(key..).take(MAX_OVERTAKEN).count();
                let is_new_at_back = spot.key.is_none() && overtaken < MAX_OVERTAKEN;
                let newly_behind = if is_new_at_back { queue.len() - overtaken } else { 0 };
                match decide(state, Standing { is_first, newly_behind, now: Instant::now() }) {
                    Step::Done(done) => return done,
                    Step::Wait(until) => {
                        spot.key = Some(key);
                        *joined += 1;
                        (until, queue.entry(key).or_default().clone())
                    }
                }
            };
            tokio::select! {
                () = own.notified() => {}
                () = everyone => {}
                () = sleep_until(until.unwrap_or(rank.1)), if until.is_some() => {}
            }
        }
    }

    /// Changes the state, and has the first waiter look again.
    pub fn update<T>(&self, change: impl FnOnce(&mut S) -> T) -> T {
        let inner = &mut *self.inner.lock();
        inner.wake_first();
        change(&mut inner.state)
    }

    /// Looks at the state and the number of waiters, and wakes nobody.
    pub fn look<T>(&self, look: impl FnOnce(&mut S, usize) -> T) -> T {
        let Inner { state, queue, .. } = &mut *self.inner.lock();
        look(state, queue.len())
    }

    pub fn wake_everyone(&self) {
        self.everyone.notify_waiters();
    }
}

impl<S> Inner<S> {
    fn wake_first(&self) {
        if let Some((_, first)) = self.queue.first_key_value() {
            first.notify_one();
        }
    }
}

/// A waiter's place in the queue, which it gives up when dropped.
struct Spot<'a, S> {
    turnstile: &'a Turnstile<S>,
    key: Option<(Rank, u64)>,
}

impl<S> Drop for Spot<'_, S> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let mut inner = self.turnstile.inner.lock();
            inner.queue.remove(&key);
            inner.wake_first();
        }
    }
}
