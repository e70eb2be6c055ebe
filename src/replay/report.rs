//! What a replay tells whoever started it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ledger::AnswerView;
use crate::terms::{State, term};

const MAX_REASONS: usize = 50;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Start { replay: Uuid, total: u64 },
    Entry(Box<EntryReport>),
    Summary(Summary),
}

term! {
    Verdict { Resolved, Failed, Skipped, WouldSend }
}

#[derive(Serialize, Deserialize)]
pub struct EntryReport {
    pub id: Uuid,
    pub upstream: String,
    pub method: String,
    pub target: String,
    pub result: Verdict,
    pub state: State,
    /// Why it failed or was skipped.
    pub detail: Option<String>,
    /// The failure that it had before this replay.
    pub previous: Previous,
    /// Given where responses were asked for.
    pub response: Option<AnswerView>,
}

#[derive(Serialize, Deserialize)]
pub struct Previous {
    pub status: Option<u16>,
    pub error: String,
    pub response: Option<AnswerView>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub resolved: u64,
    pub failed: u64,
    pub skipped: u64,
    /// In a dry run.
    pub would_send: u64,
    /// Those selected that are still open.
    pub remaining: u64,
    pub failed_because: BTreeMap<String, u64>,
    pub skipped_because: BTreeMap<String, u64>,
    /// Why it ended early, if it did.
    pub stopped: Option<String>,
}

impl Summary {
    pub fn count(&mut self, report: &EntryReport) {
        let why = report.detail.clone().unwrap_or_default();
        self.remaining += u64::from(report.state.is_open());
        match report.result {
            Verdict::Resolved => self.resolved += 1,
            Verdict::WouldSend => self.would_send += 1,
            Verdict::Failed => {
                self.failed += 1;
                tally(&mut self.failed_because, format!("{why} (now {})", report.state));
            }
            Verdict::Skipped => {
                self.skipped += 1;
                tally(&mut self.skipped_because, why);
            }
        }
    }

    /// Counts open entries that were never looked at.
    pub fn pass_over(&mut self, count: u64, why: &str) {
        if count > 0 {
            self.skipped += count;
            self.remaining += count;
            *self.skipped_because.entry(why.into()).or_default() += count;
        }
    }
}

fn tally(reasons: &mut BTreeMap<String, u64>, why: String) {
    let has_room = reasons.len() < MAX_REASONS || reasons.contains_key(&why);
    *reasons.entry(if has_room { why } else { "other reasons".into() }).or_default() += 1;
}
