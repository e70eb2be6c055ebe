//! Counting entries, from the tally wherever it is exact.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::filter::BLOCK_BITS;
use super::{Db, Filter, Result, StoreError};
use crate::stamp::Stamp;
use crate::terms::{Category, State, term};

term! {
    Age { UnderAnHour, UnderADay, UnderAWeek, Older }
}

impl Age {
    fn of(age: Duration) -> Self {
        match age.as_secs() / 3600 {
            0 => Self::UnderAnHour,
            1..24 => Self::UnderADay,
            24..168 => Self::UnderAWeek,
            _ => Self::Older,
        }
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    pub count: u64,
    pub bytes: u64,
    pub by_upstream: BTreeMap<String, UpstreamStats>,
    pub by_state: BTreeMap<State, u64>,
    pub by_category: BTreeMap<Category, u64>,
    pub by_age: BTreeMap<Age, u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct UpstreamStats {
    pub count: u64,
    pub bytes: u64,
    pub oldest: Option<Stamp>,
    pub by_state: BTreeMap<State, u64>,
}

/// Entries that are alike, with bounds on when they first failed.
struct Group {
    upstream: String,
    state: State,
    category: Category,
    count: u64,
    bytes: u64,
    oldest: Stamp,
    newest: Stamp,
}

impl Stats {
    fn add(&mut self, group: Group, now: Stamp) {
        self.count += group.count;
        self.bytes += group.bytes;
        *self.by_state.entry(group.state).or_default() += group.count;
        *self.by_category.entry(group.category).or_default() += group.count;
        *self.by_age.entry(Age::of(now.since(group.oldest))).or_default() += group.count;
        let upstream = self.by_upstream.entry(group.upstream).or_default();
        upstream.count += group.count;
        upstream.bytes += group.bytes;
        upstream.oldest = Some(upstream.oldest.map_or(group.oldest, |at| at.min(group.oldest)));
        *upstream.by_state.entry(group.state).or_default() += group.count;
    }

    /// Whether a row of the tally can be added whole, with no look at its entries.
    fn can_take(&self, group: &Group, filter: &Filter, now: Stamp) -> bool {
        let oldest_so_far = self.by_upstream.get(&group.upstream).and_then(|stats| stats.oldest);
        [&filter.path, &filter.pipeline, &filter.run_id, &filter.stage, &filter.partition]
            .iter()
            .all(|condition| condition.is_none())
            && filter.since.is_none_or(|since| since <= group.oldest)
            && filter.until.is_none_or(|until| group.newest <= until)
            && Age::of(now.since(group.oldest)) == Age::of(now.since(group.newest))
            && oldest_so_far.is_some_and(|oldest| oldest <= group.oldest)
    }
}

impl Db<'_> {
    pub fn stats(&self, filter: &Filter, now: Stamp) -> Result<Stats> {
        let mut stats = Stats::default();
        if !filter.ids.is_empty() || filter.limit.is_some() {
            self.each(filter.clone(), |entry| {
                let (oldest, newest) = (entry.first_failed_at, entry.first_failed_at);
                let super::Entry { upstream, state, category, size: bytes, .. } = entry;
                stats
                    .add(Group { upstream, state, category, count: 1, bytes, oldest, newest }, now);
                Ok::<_, StoreError>(())
            })?;
            return Ok(stats);
        }
        let (on_tally, on_entries) = (filter.on_tally(), filter.on_entries());
        let tally = format!(
            "SELECT upstream, state, category, count, bytes, oldest, newest FROM tally
             WHERE block = ?{}",
            on_tally.sql
        );
        let entries = format!(
            "SELECT upstream, state, category, 1, size, first_failed_at, first_failed_at
             FROM entries WHERE seq >= ? AND seq < ?{}",
            on_entries.sql
        );
        for block in self.column::<i64>("SELECT DISTINCT block FROM tally ORDER BY block", [])? {
            let mut groups = self.groups(&tally, on_tally.params(&[block]))?;
            if !groups.iter().all(|group| stats.can_take(group, filter, now)) {
                let range = [block << BLOCK_BITS, (block + 1) << BLOCK_BITS];
                groups = self.groups(&entries, on_entries.params(&range))?;
            }
            groups.into_iter().for_each(|group| stats.add(group, now));
        }
        Ok(stats)
    }

    fn groups(&self, query: &str, params: impl rusqlite::Params) -> Result<Vec<Group>> {
        let mut statement = self.sql.prepare_cached(query)?;
        let groups = statement.query_map(params, |row| {
            let (upstream, state, category, count, bytes, oldest, newest) = row.try_into()?;
            Ok(Group { upstream, state, category, count, bytes, oldest, newest })
        })?;
        Ok(groups.collect::<rusqlite::Result<_>>()?)
    }
}
