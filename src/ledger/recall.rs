//! Whether an open entry might have a given digest, answered from memory: a Bloom filter, so that
//! healthy traffic beside a million entries needs neither the disk nor memory for each of them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;

use super::identity::ENDPOINT_BYTES;
use crate::store::Digest;

/// 2 MiB. With two million digests, about 3% of lookups are false alarms that cost one query.
const BITS: u64 = 1 << 24;

#[derive(Default)]
pub struct Recall {
    /// The newer first. A Bloom filter cannot forget, so it is rebuilt, and the older one answers
    /// until the newer is complete.
    generations: ArcSwap<[Arc<Bloom>; 2]>,
    /// Until the first build ends, anything may be stored.
    built: AtomicBool,
}

#[derive(Default)]
struct Bloom {
    words: OnceLock<Box<[AtomicU64]>>,
    insertions: AtomicU64,
}

/// The word and bit of each probe. Digests are uniform already, so they need only spreading.
fn probes(digest: &[u8]) -> impl Iterator<Item = (usize, u64)> + use<> {
    let seed = digest.iter().rev().take(8).fold(0, |seed, &byte| seed << 8 | u64::from(byte));
    let spread = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (first, step) = (spread >> 40, spread >> 16 | 1);
    (0..3).map(move |n| (first + n * step) % BITS).map(|bit| (bit as usize / 64, 1 << (bit % 64)))
}

impl Recall {
    pub fn is_empty(&self) -> bool {
        self.built.load(SeqCst)
            && self.generations.load().iter().all(|bloom| bloom.words.get().is_none())
    }

    pub fn may_hold(&self, digest: &[u8]) -> bool {
        let holds = |words: &[AtomicU64]| {
            probes(digest).all(|(word, bit)| words[word].load(SeqCst) & bit != 0)
        };
        !self.built.load(SeqCst)
            || self
                .generations
                .load()
                .iter()
                .filter_map(|bloom| bloom.words.get())
                .any(|words| holds(words))
    }

    pub fn add(&self, digest: &[u8]) {
        let bloom = &self.generations.load()[0];
        let words = bloom.words.get_or_init(|| (0..BITS / 64).map(|_| AtomicU64::new(0)).collect());
        probes(digest).for_each(|(word, bit)| _ = words[word].fetch_or(bit, SeqCst));
        bloom.insertions.fetch_add(1, SeqCst);
    }

    pub fn add_identity(&self, identity: Digest) {
        self.add(&identity[..ENDPOINT_BYTES]);
        self.add(&identity);
    }

    /// Whether most of what it holds must be of entries that are closed. An entry adds three.
    pub fn is_stale(&self, open_entries: u64) -> bool {
        !self.built.load(SeqCst)
            || self.generations.load()[0].insertions.load(SeqCst) > 6 * open_entries
    }

    /// Starts a new generation. The caller adds every open entry, then calls `finish_rebuild`.
    pub fn start_rebuild(&self) {
        let [newer, older] = &**self.generations.load();
        // After a rebuild that failed, the older one is still needed: go on filling the newer.
        if older.words.get().is_none() {
            self.generations.store(Arc::new([Arc::default(), newer.clone()]));
        }
    }

    pub fn finish_rebuild(&self) {
        self.generations.store(Arc::new([self.generations.load()[0].clone(), Arc::default()]));
        self.built.store(true, SeqCst);
    }
}
