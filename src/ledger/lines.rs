//! Requests under way that share a digest: writes with one order key, or identical requests.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use crate::store::Digest;

/// Enough that workers rarely meet at one lock.
const SHARDS: usize = 64;

pub struct Lines([Mutex<HashMap<Digest, Line>>; SHARDS]);

#[derive(Default)]
struct Line {
    members: usize,
    /// Members that hold a turn. First sends share one; a resend goes alone.
    sending: usize,
    resending: bool,
    /// The arrivals of the members that have failed.
    failed: BTreeSet<u64>,
    newest_success: u64,
    /// The arrival of the oldest member that left to be redelivered.
    oldest_scheduled: Option<u64>,
    changed: Option<Arc<Notify>>,
}

impl Default for Lines {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl Lines {
    fn shard(&self, key: Digest) -> &Mutex<HashMap<Digest, Line>> {
        &self.0[usize::from(key[15]) % SHARDS]
    }

    pub fn join(&self, key: Digest, arrival: u64) -> Place<'_> {
        self.shard(key).lock().entry(key).or_default().members += 1;
        Place { lines: self, key, arrival, failed: false, turn: None }
    }

    /// Whether a request that arrived later has succeeded, while the line has had members.
    pub fn has_success_after(&self, key: Digest, arrival: u64) -> bool {
        self.shard(key).lock().get(&key).is_some_and(|line| line.newest_success > arrival)
    }

    /// Tells any members that the request that arrived at `arrival` has succeeded.
    pub fn succeeded(&self, key: Digest, arrival: u64) {
        if let Some(line) = self.shard(key).lock().get_mut(&key) {
            line.newest_success = line.newest_success.max(arrival);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    First,
    Resend,
}

/// A request's place in a line, which it leaves when this is dropped.
pub struct Place<'a> {
    lines: &'a Lines,
    pub key: Digest,
    arrival: u64,
    failed: bool,
    turn: Option<Turn>,
}

impl Place<'_> {
    fn line<T>(&self, visit: impl FnOnce(&mut Line) -> T) -> T {
        visit(self.lines.shard(self.key).lock().entry(self.key).or_default())
    }

    pub fn is_alone(&self) -> bool {
        self.line(|line| line.members == 1)
    }

    pub fn is_overtaken(&self) -> bool {
        self.lines.has_success_after(self.key, self.arrival)
    }

    pub fn is_behind_scheduled(&self) -> bool {
        self.line(|line| line.oldest_scheduled.is_some_and(|arrival| arrival < self.arrival))
    }

    /// Notes that this request is now stored, to be redelivered.
    pub fn scheduled(&self) {
        self.line(|line| {
            line.oldest_scheduled = line.oldest_scheduled.into_iter().chain([self.arrival]).min();
        });
    }

    /// Gives up the turn, if it has one. Its next send is a resend.
    pub fn failed(&mut self) {
        self.failed = true;
        let turn = self.turn.take();
        self.line(|line| {
            line.failed.insert(self.arrival);
            line.end_turn(turn);
        });
    }

    /// Takes the turn to send, or returns what to wait on before asking again.
    pub fn take_turn(&mut self) -> Result<(), OwnedNotified> {
        let turn = if self.failed { Turn::Resend } else { Turn::First };
        if self.turn.is_none() {
            self.line(|line| {
                let may_go = match turn {
                    Turn::First => !line.resending,
                    Turn::Resend => line.sending == 0 && line.failed.first() == Some(&self.arrival),
                };
                if !may_go {
                    return Err(line.changed.get_or_insert_default().clone().notified_owned());
                }
                line.sending += 1;
                line.resending = turn == Turn::Resend;
                Ok(())
            })?;
            self.turn = Some(turn);
        }
        Ok(())
    }
}

impl Line {
    fn end_turn(&mut self, turn: Option<Turn>) {
        self.sending -= usize::from(turn.is_some());
        self.resending &= turn != Some(Turn::Resend);
        if let Some(changed) = &self.changed {
            changed.notify_waiters();
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut shard = self.lines.shard(self.key).lock();
        let Some(line) = shard.get_mut(&self.key) else { return };
        line.members -= 1;
        if self.failed {
            line.failed.remove(&self.arrival);
        }
        line.end_turn(self.turn);
        if line.members == 0 {
            shard.remove(&self.key);
        }
    }
}
