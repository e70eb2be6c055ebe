//! Gathering the facts that the rules judge, and that an alert carries.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::alert::{Alert, AlertStatus, Counts};
use super::history::{History, Hour};
use super::rules::{Finding, UpstreamFacts, next_command};
use crate::config::{Config, Severity};
use crate::hub::{Active, Hub};
use crate::ledger::{Context, Ledger};
use crate::stamp::Stamp;
use crate::store::{Filter, Stats, StoreError};
use crate::terms::{Reason, State};
use crate::upstream::{self, Check, Ending, Resend, Upstream};

/// The backlog is counted again after this many times as long as the count took, up to a limit.
const COUNTING_PAUSE: u32 = 500;
const LONGEST_COUNTING_PAUSE: Duration = Duration::from_secs(15);
/// The most `schema_drift` alerts for one upstream.
const MAX_DRIFTING: usize = 50;
/// Roughly what an entry takes in the store beside its request.
const ENTRY_OVERHEAD: u64 = 600;

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Watch {
    histories: BTreeMap<String, History>,
    /// Each upstream's counters when they were last added to its history.
    #[serde(skip)]
    seen: HashMap<String, Totals>,
    #[serde(skip)]
    pub open: Stats,
    /// The share of `max_size` that open entries take. Closed ones make way by themselves.
    #[serde(skip)]
    pub open_share: f64,
    #[serde(skip)]
    count_again: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Totals {
    requests: u64,
    stored: u64,
    successes: u64,
    refused_retries: u64,
    warnings: u64,
}

impl Totals {
    fn of(counts: &upstream::Counts) -> Self {
        Self {
            requests: counts.requests.total(),
            stored: counts.stored.load(Relaxed),
            successes: counts.requests.get(Ending::Success) + counts.resends.get(Resend::Resolved),
            refused_retries: counts.give_ups.get(Reason::BudgetExhausted),
            warnings: counts.checks.get(Check::Warned),
        }
    }

    /// Adds to `history` what has been counted since `seen`.
    fn add_to(self, history: &mut History, seen: Self, now: Stamp) {
        let requests = self.requests.saturating_sub(seen.requests);
        history.add(Hour { requests, stored: self.stored.saturating_sub(seen.stored) }, now);
        history.refused_retries.add(self.refused_retries.saturating_sub(seen.refused_retries), now);
        history.warnings.add(self.warnings.saturating_sub(seen.warnings), now);
        if self.successes > seen.successes {
            history.last_success = history.last_success.max(Some(now));
        }
    }
}

impl Watch {
    /// Brings the histories up to date, and says whether any changed.
    pub fn observe(&mut self, active: &Active, now: Stamp) -> bool {
        self.histories.retain(|name, _| active.upstreams.contains_key(name));
        self.seen.retain(|name, _| active.upstreams.contains_key(name));
        let mut has_changed = false;
        for (name, Upstream { counts, .. }) in &active.upstreams {
            let totals = Totals::of(counts);
            let unnamed_fields = std::mem::take(&mut *counts.unnamed_fields.lock());
            if self.seen.get(name) == Some(&totals) && unnamed_fields.is_empty() {
                continue;
            }
            let seen = self.seen.insert(name.clone(), totals).unwrap_or_default();
            let history = self.histories.entry(name.clone()).or_insert_with(|| History::new(now));
            totals.add_to(history, seen, now);
            if let Some(warning) = counts.last_warning.lock().take() {
                history.last_warning = Some(warning);
            }
            let remembered_for = active.config.alerts.rules.schema_drift.threshold;
            history.unnamed_fields.retain(|_, at| now.since(*at) < remembered_for);
            for field in unnamed_fields {
                if history.unnamed_fields.len() < MAX_DRIFTING
                    || history.unnamed_fields.contains_key(&field)
                {
                    history.unnamed_fields.insert(field, now);
                }
            }
            has_changed = true;
        }
        has_changed
    }

    /// Brings `open` and `open_share` up to date, if that is due or asked for `at_once`.
    pub async fn count_backlog(&mut self, hub: &Hub, at_once: bool) {
        let started = Instant::now();
        if !at_once && self.count_again.is_some_and(|at| started < at) {
            return;
        }
        // If the store cannot be read, the last count stands.
        if let Ok((open, share)) = weigh_backlog(&hub.ledger).await {
            self.open = open;
            self.open_share = share;
        }
        let pause = (started.elapsed() * COUNTING_PAUSE).min(LONGEST_COUNTING_PAUSE);
        self.count_again = Some(started + pause);
    }

    /// None for an upstream that has not been observed yet.
    pub fn facts<'a>(&'a self, upstream: &'a Upstream) -> Option<UpstreamFacts<'a>> {
        let now = Instant::now();
        let outages = upstream.routes.iter().filter_map(|route| {
            let outage = route.outage()?;
            Some((now - outage.since, outage.is_blip(&route.policy.breaker, now)))
        });
        Some(UpstreamFacts {
            name: upstream.name(),
            history: self.histories.get(upstream.name())?,
            outages: outages.collect(),
            oldest_open: self.open.by_upstream.get(upstream.name()).and_then(|open| open.oldest),
            freshness: upstream.settings.freshness,
            is_failing_fast: upstream.routes.iter().any(|route| route.is_failing_fast()),
        })
    }

    /// The open entries of one upstream, or of all.
    pub fn open_at(&self, upstream: Option<&str>) -> u64 {
        upstream.map_or(self.open.count, |name| {
            self.open.by_upstream.get(name).map_or(0, |open| open.count)
        })
    }

    /// An alert about one upstream, or about them all.
    pub fn alert(
        &self,
        active: &Active,
        upstream: Option<&str>,
        finding: Finding,
        now: Stamp,
    ) -> Alert {
        let concerned = || {
            active
                .upstreams
                .values()
                .filter(|candidate| upstream.is_none_or(|name| candidate.name() == name))
        };
        let histories = || concerned().filter_map(|upstream| self.histories.get(upstream.name()));
        let last_failure = concerned()
            .filter_map(|upstream| upstream.counts.last_failure.lock().clone())
            .max_by_key(|failure| failure.at);
        let impacts: Vec<_> = concerned()
            .filter_map(|upstream| upstream.settings.impact.as_deref())
            .take(5)
            .collect();
        let mut alert = bare_alert(&active.config, upstream, finding, now);
        if let Some(failure) = last_failure {
            alert.last_error = Some(failure.error);
            alert.context = failure.context;
        }
        alert.last_success = histories().filter_map(|history| history.last_success).max();
        alert.impact = Some(impacts.join("; ")).filter(|impact| !impact.is_empty());
        alert.counts = Counts {
            requests_24h: histories().map(|history| history.last_day(now).requests).sum(),
            dead_letters_24h: histories().map(|history| history.last_day(now).stored).sum(),
            open: self.open_at(upstream),
        };
        alert
    }
}

/// The open entries, and the share of `max_size` that they take, which is an estimate.
async fn weigh_backlog(ledger: &Ledger) -> Result<(Stats, f64), StoreError> {
    let closed = Filter::default().or_states(&State::CLOSED);
    let reading =
        ledger.store.read(move |db| Ok((db.stats(&closed, Stamp::now())?, db.audit_bytes()?)));
    let (closed, audit_bytes) = reading.await?;
    let (open, used) = ledger.backlog().await?;
    let weight = |stats: &Stats| (stats.bytes + stats.count * ENTRY_OVERHEAD) as f64;
    let total = weight(&open) + weight(&closed) + audit_bytes as f64;
    let open_bytes = used as f64 * weight(&open) / total.max(1.0);
    Ok((open, open_bytes / ledger.store.settings.max_size.0.max(1) as f64))
}

/// An alert with only what the configuration says.
pub fn bare_alert(config: &Config, upstream: Option<&str>, finding: Finding, now: Stamp) -> Alert {
    let Finding { rule, subject, summary, is_critical } = finding;
    let routing = config.alerts.rules.routing(rule);
    let page = config.alerts.runbook.as_deref().unwrap_or("docs/alerts.md");
    Alert {
        id: uuid::Uuid::now_v7(),
        rule,
        status: AlertStatus::Firing,
        severity: if is_critical { Severity::Critical } else { routing.severity },
        upstream: upstream.map(Into::into),
        subject,
        summary,
        runbook: routing.runbook.map_or_else(|| format!("{page}#{rule}"), Into::into),
        since: now,
        source: rustix::system::uname().nodename().to_string_lossy().into(),
        context: Context::default().or(&config.pipeline),
        last_error: None,
        last_success: None,
        counts: Counts::default(),
        next: next_command(rule, upstream),
        impact: None,
    }
}
