//! What the property tests share: their settings, and generators of awkward text.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// Seeded and quick. `proptest!` lays `PROPTEST_CASES` and `PROPTEST_RNG_SEED` over these.
pub fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// One of `words`, which are parted by spaces.
pub fn word(words: &'static str) -> impl Strategy<Value = String> {
    select(words.split(' ').collect::<Vec<_>>()).prop_map(String::from)
}

/// Up to `most` of `words`, joined.
pub fn pieces(words: &'static str, most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(word(words), 0..=most).prop_map(|pieces| pieces.concat())
}

pub fn number() -> impl Strategy<Value = String> {
    let extremes = "0 -0 -1 +1 .5 1. 1e308 1e309 1e-320 NaN inf -inf 1000 1000000001 4294967296 \
                    9223372036854775807 18446744073709551615 99999999999999999999999 0x10 ٣";
    prop_oneof![
        word(extremes),
        (0..64u32, any::<u64>()).prop_map(|(shift, bits)| (bits >> shift).to_string()),
        (0..200_000).prop_map(|millis| (f64::from(millis) / 1000.0).to_string()),
    ]
}

/// Something like a duration.
pub fn duration() -> impl Strategy<Value = String> {
    let term = (number(), word("ns µs ms ms s s s m h d y M")).prop_map(|(n, unit)| n + &unit);
    mutated(prop::collection::vec(term, 1..4).prop_map(|terms| terms.concat()))
}

/// Half of the time, `text` with characters added, dropped or replaced. It still fits in a header.
pub fn mutated(text: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let added = select(" \t\"\\/.,:;=&%?#@$<>[]{}-+09aZéİ\u{a0}💥".chars().collect::<Vec<_>>());
    let edit = (any::<Index>(), 0..3usize, prop::option::of(added));
    (text, prop::option::of(prop::collection::vec(edit, 1..4))).prop_map(|(text, edits)| {
        let mut text: Vec<_> = text.chars().collect();
        for (at, dropped, added) in edits.into_iter().flatten() {
            let at = at.index(text.len() + 1);
            text.splice(at..text.len().min(at + dropped), added);
        }
        text.into_iter().collect()
    })
}
