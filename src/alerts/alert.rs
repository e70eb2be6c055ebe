//! An alert, with enough in it to act on.

use serde::{Deserialize, Serialize};

use crate::config::{AlertRule, Severity};
use crate::ledger::Context;
use crate::stamp::Stamp;
use crate::terms::term;

term! {
    AlertStatus { Firing, Resolved }
}

/// As a webhook gets it. It holds nothing of any request or answer but its context headers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alert {
    /// The same from firing to resolved, so that a receiver can pair them and drop repeats.
    pub id: uuid::Uuid,
    pub rule: AlertRule,
    pub status: AlertStatus,
    pub severity: Severity,
    pub upstream: Option<String>,
    /// What it is about, where a rule can fire for several things at one upstream.
    pub subject: Option<String>,
    pub summary: String,
    pub runbook: String,
    pub since: Stamp,
    /// The host that it comes from.
    pub source: String,
    #[serde(flatten)]
    pub context: Context,
    pub last_error: Option<String>,
    pub last_success: Option<Stamp>,
    pub counts: Counts,
    /// The command to run next.
    pub next: String,
    pub impact: Option<String>,
}

impl Alert {
    /// What it is about. At most one alert is raised for each topic.
    pub fn topic(&self) -> (AlertRule, Option<&str>, Option<&str>) {
        (self.rule, self.upstream.as_deref(), self.subject.as_deref())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Counts {
    pub requests_24h: u64,
    pub dead_letters_24h: u64,
    pub open: u64,
}
