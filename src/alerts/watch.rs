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
use crate::ledger::Context;
use crate::stamp::Stamp;
use crate::store::{Filter, Stats};
use crate::terms::{Reason, State};
use crate::upstream::{Check, Ending, Resend, Upstream};

/// Counting a large backlog may take this share of the time.
const COUNTING_SHARE: u32 = 500;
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

impl Watch {
    /// Brings the histories up to date, and says whether any changed.
    pub fn observe(&mut self, active: &Active, now: Stamp) -> bool {
        self.histories.retain(|name, _| active.upstreams.contains_key(name));
        self.seen.retain(|name, _| active.upstreams.contains_key(name));
        let mut has_changed = false;
        for (name, Upstream { counts, .. }) in &active.upstreams {
            let totals = Totals {
                requests: counts.requests.total(),
                stored: counts.stored.load(Relaxed),
                successes: counts.requests.get(Ending::Success)
                    + counts.resends.get(Resend::Resolved),
                warnings: counts.checks.get(Check::Warned),
                refused_retries: counts.give_ups.get(Reason::BudgetExhausted),
            };
            let unnamed_fields = std::mem::take(&mut *counts.unnamed_fields.lock());
            if self.seen.get(name) == Some(&totals) && unnamed_fields.is_empty() {
                continue;
            }
            let seen = self.seen.insert(name.clone(), totals).unwrap_or_default();
            let history = self.histories.entry(name.clone()).or_insert_with(|| History::new(now));
            let since = |count: fn(&Totals) -> u64| count(&totals).saturating_sub(count(&seen));
            history.add(
                Hour { requests: since(|of| of.requests), stored: since(|of| of.stored) },
                now,
            );
            history.refused_retries.add(since(|of| of.refused_retries), now);
            history.last_success =
                history.last_success.max((since(|of| of.successes) > 0).then_some(now));
            history.warnings.add(since(|of| of.warnings), now);
            history.last_warning =
                counts.last_warning.lock().take().or(history.last_warning.take());
            history
                .unnamed_fields
                .retain(|_, at| now.since(*at) < active.config.alerts.rules.schema_drift.threshold);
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

    pub async fn count_backlog(&mut self, hub: &Hub, at_once: bool) {
        let started = Instant::now();
        if !at_once && self.count_again.is_some_and(|at| started < at) {
            return;
        }
        let closed = Filter::default().or_states(&State::CLOSED);
        let closed = hub
            .ledger
            .store
            .read(move |db| Ok((db.stats(&closed, Stamp::now())?, db.audit_bytes()?)))
            .await;
        // If the store cannot be read, the last count stands.
        if let (Ok((open, used)), Ok((closed, audit))) = (hub.ledger.backlog().await, closed) {
            let weight = |stats: &Stats| (stats.bytes + stats.count * ENTRY_OVERHEAD) as f64;
            let open_bytes = used as f64 * weight(&open)
                / (weight(&open) + weight(&closed) + audit as f64).max(1.0);
            (self.open_share, self.open) =
                (open_bytes / hub.ledger.store.settings.max_size.0.max(1) as f64, open);
        }
        self.count_again =
            Some(started + (started.elapsed() * COUNTING_SHARE).min(Duration::from_secs(15)));
    }

    pub fn facts<'a>(&'a self, upstream: &'a Upstream) -> Option<UpstreamFacts<'a>> {
        let now = Instant::now();
        let outages = upstream.routes.iter().filter_map(|route| {
            let outage = route.circuit.breaker.outage(&route.policy.breaker)?;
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
        (alert.last_error, alert.context) = last_failure
            .map_or((None, alert.context), |failure| (Some(failure.error), failure.context));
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
