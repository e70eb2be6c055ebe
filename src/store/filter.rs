//! Choosing entries: one filter for the command line and the admin API, and paging through it.

use std::str::FromStr;

use rusqlite::ToSql;
use serde::{Deserialize, Serialize};
use strum::{VariantArray, VariantNames};
use uuid::Uuid;

use super::{Db, Entry, Result};
use crate::config::{FromText, choices};
use crate::stamp::Stamp;
use crate::terms::{Category, Outcome, State};

/// Bits of `seq` that number an entry within its block of the tally.
pub(super) const BLOCK_BITS: u32 = 10;
const PAGE: usize = 256;

choices!(Category, Outcome);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Entries with these ids
    #[arg(value_name = "ID")]
    pub ids: Vec<Uuid>,
    /// Entries for this upstream
    #[arg(long, value_name = "NAME")]
    pub upstream: Option<String>,
    /// scheduled, pending, review, quarantined, resolved, discarded, shipped, open or all; several with commas
    #[arg(long)]
    pub state: Option<States>,
    /// network, timeout, rate-limit, upstream, validation, serialization, auth or late-reference
    #[arg(long, value_parser = Category::from_text)]
    pub category: Option<Category>,
    /// not-sent, refused or unknown
    #[arg(long, value_parser = Outcome::from_text)]
    pub outcome: Option<Outcome>,
    /// The status of the last answer
    #[arg(long)]
    pub status: Option<u16>,
    /// The request's method
    #[arg(long)]
    pub method: Option<String>,
    /// The path, less /NAME, as a glob such as '/orders/*'
    #[arg(long, value_name = "GLOB")]
    pub path: Option<String>,
    /// The Spillway-Pipeline header, or pipeline.name
    #[arg(long)]
    pub pipeline: Option<String>,
    /// The Spillway-Run-Id header
    #[arg(long)]
    pub run_id: Option<String>,
    /// The Spillway-Stage header
    #[arg(long)]
    pub stage: Option<String>,
    /// The Spillway-Partition header
    #[arg(long)]
    pub partition: Option<String>,
    /// First failed at or after this: an age such as 2h, a date in UTC, or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    pub since: Option<Stamp>,
    /// First failed at or before this
    #[arg(long, value_name = "TIME")]
    pub until: Option<Stamp>,
    /// At most this many, oldest first
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct States(pub Vec<State>);

impl FromStr for States {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut states = Vec::new();
        for word in text.to_lowercase().split(',').map(str::trim) {
            match word {
                "all" => states.extend(<State as VariantArray>::VARIANTS),
                "open" => states.extend(State::OPEN),
                _ => states.push(word.parse().map_err(|_| {
                    format!(
                        "expected {}, open or all",
                        <State as VariantNames>::VARIANTS.join(", ")
                    )
                })?),
            }
        }
        Ok(Self(states))
    }
}

impl TryFrom<String> for States {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<States> for String {
    fn from(states: States) -> Self {
        states.0.iter().map(<&str>::from).collect::<Vec<_>>().join(",")
    }
}

/// Conditions joined by AND, and their values.
#[derive(Default)]
pub(super) struct Conditions {
    pub sql: String,
    values: Vec<Box<dyn ToSql>>,
}

impl Conditions {
    fn add<T: ToSql + Clone + 'static>(&mut self, condition: &str, value: &Option<T>) {
        if let Some(value) = value {
            self.sql += &format!(" AND {condition}");
            self.values.extend(condition.matches('?').map(|_| Box::new(value.clone()) as _));
        }
    }

    /// The values, after those of the statement's own leading conditions.
    pub fn params<'a>(&'a self, leading: &'a [i64]) -> impl rusqlite::Params {
        let leading = leading.iter().map(|value| value as &dyn ToSql);
        rusqlite::params_from_iter(leading.chain(self.values.iter().map(Box::as_ref)))
    }
}

impl Filter {
    /// Fills in the states, where neither they nor ids were given.
    pub fn or_states(mut self, states: &[State]) -> Self {
        if self.ids.is_empty() {
            self.state.get_or_insert_with(|| States(states.into()));
        }
        self
    }

    pub fn allows(&self, state: State) -> bool {
        self.state.as_ref().is_none_or(|states| states.0.contains(&state))
    }

    /// The conditions on columns that `entries` and `tally` share.
    fn shared(&self) -> Conditions {
        let mut conditions = Conditions::default();
        if let Some(states) = &self.state {
            let quoted: Vec<_> = states.0.iter().map(|state| format!("'{state}'")).collect();
            conditions.sql = format!(" AND +state IN ({})", quoted.join(", "));
        }
        conditions.add("+upstream = ?", &self.upstream);
        conditions.add("category = ?", &self.category);
        conditions.add("outcome = ?", &self.outcome);
        conditions.add("status = ?", &self.status);
        conditions.add("method = upper(?)", &self.method);
        conditions
    }

    pub(super) fn on_entries(&self) -> Conditions {
        let mut conditions = self.shared();
        // char(63) is the `?` that starts a query. Written out, it would be counted as a parameter.
        let path = "substr(target, 1, instr(target || char(63), char(63)) - 1)";
        conditions.add(&format!("{path} GLOB ?"), &self.path);
        conditions.add("pipeline = ?", &self.pipeline);
        conditions.add("run_id = ?", &self.run_id);
        conditions.add("stage = ?", &self.stage);
        conditions.add("\"partition\" = ?", &self.partition);
        conditions.add("first_failed_at >= ?", &self.since);
        conditions.add("first_failed_at <= ?", &self.until);
        conditions
    }

    /// Holds for the tally's row of every entry that matches, and for some more.
    pub(super) fn on_tally(&self) -> Conditions {
        let mut conditions = self.shared();
        // Format 1 cut the bounds at 64 characters.
        let literal =
            |glob: &String| glob.chars().take_while(|c| !"*?[".contains(*c)).take(64).collect();
        let prefix: Option<String> = self.path.as_ref().map(literal);
        conditions.add("greatest_target >= ? AND substr(least_target, 1, length(?)) <= ?", &prefix);
        conditions.add("newest >= ?", &self.since);
        conditions.add("oldest <= ?", &self.until);
        conditions
    }
}

/// A walk through the entries that match, oldest first. Those stored after it began are left out.
#[derive(Clone)]
pub struct Pager {
    filter: Filter,
    /// The `seq` of the last entry given.
    pub after: i64,
    last_seq: Option<i64>,
    /// The named entries that are still to be given, last first.
    named: Option<Vec<i64>>,
}

impl Pager {
    pub fn new(filter: Filter) -> Self {
        Self { filter, after: 0, last_seq: None, named: None }
    }

    /// The next entries: none at the end.
    pub fn next_page(&mut self, db: &Db) -> Result<Vec<Entry>> {
        let last_seq = match self.last_seq {
            Some(seq) => seq,
            None => *self.last_seq.insert(db.last_seq()?),
        };
        let most = self.filter.limit.map_or(PAGE, |limit| limit.min(PAGE as u64) as usize);
        let on_entries = self.filter.on_entries();
        let clause = format!("seq > ? AND seq <= ?{} ORDER BY seq LIMIT {PAGE}", on_entries.sql);
        let mut page = Vec::new();
        while page.is_empty()
            && most > 0
            && let Some([after, to]) = self.next_range(db)?.filter(|[after, _]| *after < last_seq)
        {
            page = db.select(&clause, on_entries.params(&[after, to.min(last_seq)]))?;
            page.truncate(most);
            self.after = page.last().filter(|_| page.len() == most).map_or(to, |entry| entry.seq);
        }
        self.filter.limit = self.filter.limit.map(|limit| limit - page.len() as u64);
        Ok(page)
    }

    /// The next run of `seq`, open at its start, that may hold a match.
    fn next_range(&mut self, db: &Db) -> Result<Option<[i64; 2]>> {
        if self.filter.ids.is_empty() {
            let on_tally = self.filter.on_tally();
            let query = format!(
                "SELECT block FROM tally WHERE block >= ?{} ORDER BY block LIMIT 1",
                on_tally.sql
            );
            let block: Option<i64> =
                db.value(&query, on_tally.params(&[(self.after + 1) >> BLOCK_BITS]))?;
            let before = |block: i64| (block << BLOCK_BITS) - 1;
            return Ok(block.map(|block| [self.after.max(before(block)), before(block + 1)]));
        }
        if self.named.is_none() {
            let seq = |id| db.value("SELECT seq FROM entries WHERE id = ?", [id]).transpose();
            let mut named: Vec<i64> =
                self.filter.ids.iter().filter_map(seq).collect::<Result<_>>()?;
            named.retain(|seq| *seq > self.after);
            named.sort_by(|a, b| b.cmp(a));
            named.dedup();
            self.named = Some(named);
        }
        Ok(self.named.as_mut().and_then(Vec::pop).map(|seq| [seq - 1, seq]))
    }
}

impl Db<'_> {
    /// Visits every entry that matches.
    pub fn each<E: From<super::StoreError>>(
        &self,
        filter: Filter,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut pager = Pager::new(filter);
        while let page = pager.next_page(self)?
            && !page.is_empty()
        {
            page.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// The first of the filter's ids that no entry has.
    pub fn unknown_id(&self, filter: &Filter) -> Result<Option<Uuid>> {
        let unknown = |id: &Uuid| self.entry(*id).map(|found| found.is_none().then_some(*id));
        filter.ids.iter().find_map(|id| unknown(id).transpose()).transpose()
    }
}

#[cfg(test)]
mod tests {
    use proptest::option::weighted;
    use proptest::prelude::*;

    use super::*;
    use crate::config;
    use crate::fuzz;
    use crate::policy::repeat::Repeatable;
    use crate::store::{Reader, Store, StoreError, entry::SQL};

    /// A few entries in each of many blocks of the tally.
    async fn filled(dir: &std::path::Path) -> Store {
        let (max_size, keep_closed) = (bytesize::ByteSize::gib(1), std::time::Duration::ZERO);
        let settings =
            config::Store { dir: dir.into(), max_size, keep_closed, key_file: None, ship: None };
        let store = Store::open(&settings).await.unwrap();
        let long = format!("/{}", "é".repeat(70));
        let targets = ["", "/a", "/a?b", "/a/b", "/ab", "/é", "/[a]", "/'", "?a", "/💥", &long];
        let entries = (0..40).map(|n| {
            let (at, state) = (Stamp(n as i64 * 7 % 40), State::OPEN[n % State::OPEN.len()]);
            let entry = serde_json::json!({
                "id": Uuid::from_u128(n as u128), "state": state, "upstream": "api",
                "method": "PUT", "target": targets[n % targets.len()], "status": (n % 3 > 0).then_some(503),
                "error": "", "category": "network", "reason": "deadline", "outcome": "unknown",
                "attempts": 1, "occurrences": 1, "first_failed_at": at, "last_failed_at": at,
                "size": 0, "repeatable": Repeatable::Never, "shipping": false,
            });
            serde_json::from_value::<Entry>(entry).unwrap()
        });
        let entries: Vec<_> = entries.collect();
        let insert = SQL.insert.replace("id) VALUES (", "id, seq) VALUES (?, ");
        let filling = store.write(move |tx| {
            for (entry, seq) in entries.iter().zip((128..).step_by(128)) {
                let values = entry.changing().into_iter().chain([&entry.id as &dyn ToSql, &seq]);
                tx.run(&insert, rusqlite::params_from_iter(values))?;
            }
            Ok(())
        });
        filling.await.unwrap();
        store
    }

    fn filters() -> impl Strategy<Value = Filter> {
        let path = prop_oneof![
            fuzz::mutated(fuzz::pieces("/ /a /é * * ? b [a-é] [[] [^ ' 💥", 3)),
            (60..72usize).prop_map(|len| format!("/{}*", "é".repeat(len))),
        ];
        let states = fuzz::mutated(fuzz::word("all OPEN pending,review resolved"));
        let times = prop::array::uniform2(weighted(0.3, (0..40i64).prop_map(Stamp)));
        let status = weighted(0.3, prop::sample::select(&[0, 503]));
        let limit = weighted(0.3, prop_oneof![0..9u64, Just(u64::MAX)]);
        (weighted(0.7, path), states, times, status, limit).prop_map(
            |(path, states, [since, until], status, limit)| Filter {
                path,
                state: states.parse().ok(),
                since,
                until,
                status,
                limit,
                ..Filter::default()
            },
        )
    }

    #[test]
    fn fuzz_paging_by_the_tally_finds_what_a_full_scan_does() {
        let dir = tempfile::tempdir().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let store = runtime.block_on(filled(dir.path()));
        let reader = Reader::open(&store.settings).unwrap().unwrap();
        proptest!(fuzz::config(128), |(filter in filters())| {
            let sent: Filter = serde_json::from_value(serde_json::json!(filter)).unwrap();
            prop_assert_eq!(&sent, &filter);
            let (db, conditions, mut paged) = (reader.db(), filter.on_entries(), Vec::new());
            let mut all = db.select(&format!("1{} ORDER BY seq", conditions.sql), conditions.params(&[]))?;
            all.truncate(filter.limit.map_or(usize::MAX, |limit| limit as usize));
            db.each::<StoreError>(filter, |entry| {
                paged.push(entry);
                Ok(())
            })?;
            prop_assert_eq!(paged, all);
        });
    }
}
