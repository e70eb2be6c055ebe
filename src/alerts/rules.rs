//! The rules: from what is so, to what should be firing. No clock and no I/O.

use std::time::Duration;

use super::history::{History, Hour};
use crate::config::{AlertRule, AlertRules, Share};
use crate::stamp::Stamp;

/// A share must fall this far back before its alert clears, so that it does not flap.
const CLEARS_AT: f64 = 0.9;
/// A job that has just started is given this long to succeed.
const TIME_TO_SUCCEED: Duration = Duration::from_mins(1);
/// And this long to reach its volume, or to show that an outage from before it is over.
const TIME_TO_SETTLE: Duration = Duration::from_hours(1);

/// Something that should be firing.
pub struct Finding {
    pub rule: AlertRule,
    pub subject: Option<String>,
    pub summary: String,
    /// Whether it is critical, whatever the rule's severity.
    pub is_critical: bool,
}

fn finding(rule: AlertRule, summary: String) -> Finding {
    Finding { rule, subject: None, summary, is_critical: false }
}

pub struct UpstreamFacts<'a> {
    pub name: &'a str,
    pub history: &'a History,
    /// For each open breaker: how long it has been, and whether requests still wait for it.
    pub outages: Vec<(Duration, bool)>,
    pub oldest_open: Option<Stamp>,
    pub freshness: Option<Duration>,
    pub is_failing_fast: bool,
}

/// How a command under `exec` ended.
#[derive(Clone, Copy)]
pub struct RunEnd {
    pub code: u8,
    pub left_open: u64,
}

/// The rules, as they stand for one upstream or for the whole proxy.
pub struct Judge<'a> {
    pub rules: &'a AlertRules,
    pub now: Stamp,
    pub uptime: Duration,
    /// Whether a job has ended, so that its figures are final.
    pub has_ended: bool,
    /// The rules that are firing already.
    pub firing: Vec<AlertRule>,
}

impl Judge<'_> {
    pub fn upstream(&self, facts: &UpstreamFacts) -> Vec<Finding> {
        let checks = [
            Self::breaker_open,
            Self::dead_letter_rate,
            Self::dead_letter_age,
            Self::budget_exhausted,
            Self::volume_anomaly,
            Self::freshness,
            Self::validation_warning,
            Self::failing_fast,
        ];
        checks
            .iter()
            .filter_map(|check| check(self, facts))
            .chain(self.schema_drift(facts))
            .collect()
    }

    fn is_firing(&self, rule: AlertRule) -> bool {
        self.firing.contains(&rule)
    }

    /// The share to pass, which is lower for a rule that is firing.
    fn bar(&self, rule: AlertRule, Share(share): Share) -> f64 {
        if self.is_firing(rule) { share * CLEARS_AT } else { share }
    }

    /// Whether a lack of traffic means anything yet, in a process that was given `time` to start.
    fn has_had_time(&self, rule: AlertRule, time: Duration) -> bool {
        self.is_firing(rule) || self.has_ended || self.uptime >= time
    }

    fn breaker_open(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let UpstreamFacts { name, history, outages, .. } = facts;
        let rule = AlertRule::BreakerOpen;
        let is_down = if self.is_firing(rule) {
            // A restart forgets the breaker, but only a success shows that the outage is over.
            let has_succeeded =
                history.last_success.is_some_and(|at| self.now.since(at) <= self.uptime);
            !outages.is_empty() || (!has_succeeded && self.uptime < TIME_TO_SETTLE)
        } else {
            let threshold = self.rules.breaker_open.threshold;
            outages
                .iter()
                .any(|&(open_for, is_blip)| threshold.map_or(!is_blip, |least| open_for >= least))
        };
        is_down.then(|| finding(rule, format!("{name} is down: its circuit breaker is open")))
    }

    fn dead_letter_rate(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let UpstreamFacts { name, history, .. } = facts;
        let (rule, settings) = (AlertRule::DeadLetterRate, &self.rules.dead_letter_rate);
        let Hour { requests, stored } = history.last_day(self.now);
        let share = stored as f64 / requests.max(1) as f64;
        let is_critical = share > settings.critical_threshold.0;
        let is_high = is_critical || share > self.bar(rule, settings.threshold);
        if !is_high || requests < settings.min_requests.into() {
            return None;
        }
        let summary = format!(
            "{:.1}% of {name}'s requests in 24 hours became dead letters ({stored} of {requests})",
            share * 100.0
        );
        Some(Finding { is_critical, ..finding(rule, summary) })
    }

    fn dead_letter_age(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let (name, oldest) = (facts.name, facts.oldest_open?);
        if self.now.since(oldest) <= self.rules.dead_letter_age.threshold {
            return None;
        }
        let summary = format!("{name} has a dead letter that has been open since {oldest}");
        Some(finding(AlertRule::DeadLetterAge, summary))
    }

    fn budget_exhausted(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let UpstreamFacts { name, history, .. } = facts;
        let refused = history.refused_retries.count(self.now);
        if !reaches(refused, self.rules.budget_exhausted.threshold) {
            return None;
        }
        let summary = format!("{name}'s retry budget is spent; retries refused: {refused}");
        Some(finding(AlertRule::BudgetExhausted, summary))
    }

    fn volume_anomaly(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let UpstreamFacts { name, history, .. } = facts;
        let (rule, settings) = (AlertRule::VolumeAnomaly, &self.rules.volume_anomaly);
        let average = history.daily_average(self.now)?;
        if average < settings.min_requests.into() || !self.has_had_time(rule, TIME_TO_SETTLE) {
            return None;
        }
        let day = history.last_day(self.now).requests;
        let least =
            average * settings.threshold.0 / if self.is_firing(rule) { CLEARS_AT } else { 1.0 };
        if day as f64 >= least {
            return None;
        }
        let summary = format!(
            "{name} had {day} requests in 24 hours, against {average:.0} on an average day"
        );
        Some(finding(rule, summary))
    }

    fn freshness(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let rule = AlertRule::Freshness;
        let most = facts.freshness.or(self.rules.freshness.threshold)?;
        let last = facts.history.last_success.unwrap_or(facts.history.since);
        if self.now.since(last) <= most || !self.has_had_time(rule, most.min(TIME_TO_SUCCEED)) {
            return None;
        }
        let most = humantime::format_duration(most);
        Some(finding(rule, format!("{} has had no success for over {most}", facts.name)))
    }

    fn validation_warning(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let UpstreamFacts { name, history, .. } = facts;
        let (count, last) = (history.warnings.count(self.now), history.last_warning.as_ref()?);
        if !reaches(count, self.rules.validation_warning.threshold) {
            return None;
        }
        let summary = format!("Bodies sent to {name} fail validate.warn ({count} so far): {last}");
        Some(finding(AlertRule::ValidationWarning, summary))
    }

    fn failing_fast(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let UpstreamFacts { name, is_failing_fast, .. } = facts;
        if !is_failing_fast {
            return None;
        }
        let summary =
            format!("Nearly all writes to {name} are rejected, so they are no longer accepted");
        Some(finding(AlertRule::FailingFast, summary))
    }

    fn schema_drift(&self, facts: &UpstreamFacts) -> impl Iterator<Item = Finding> {
        let UpstreamFacts { name, history, .. } = facts;
        let is_recent = |at: Stamp| self.now.since(at) < self.rules.schema_drift.threshold;
        history.unnamed_fields.iter().filter(move |(_, at)| is_recent(**at)).map(
            move |(field, _)| {
                let summary = format!(
                    "Bodies sent to {name} have a field that the schema does not name: {field}"
                );
                Finding { subject: Some(field.clone()), ..finding(AlertRule::SchemaDrift, summary) }
            },
        )
    }

    pub fn store(&self, open_share: f64, is_refusing: bool) -> Option<Finding> {
        let rule = AlertRule::StoreFull;
        if is_refusing {
            let summary = "The store is refusing entries: failed requests are not being kept";
            return Some(Finding { is_critical: true, ..finding(rule, summary.into()) });
        }
        if open_share <= self.bar(rule, self.rules.store_full.threshold) {
            return None;
        }
        let percent = open_share * 100.0;
        Some(finding(rule, format!("Open dead letters fill {percent:.0}% of store.max_size")))
    }

    pub fn run(&self, RunEnd { code, left_open }: RunEnd) -> Option<Finding> {
        if code == 0 && !reaches(left_open, self.rules.pipeline_failure.threshold) {
            return None;
        }
        let summary = format!("The command exited with {code}; entries left open: {left_open}");
        Some(finding(AlertRule::PipelineFailure, summary))
    }
}

/// A count of nothing reaches no threshold, not even 0.
fn reaches(count: u64, threshold: u32) -> bool {
    count >= threshold.max(1).into()
}

/// The command that helps most.
pub fn next_command(rule: AlertRule, upstream: Option<&str>) -> String {
    let filter = upstream.map(|name| format!(" --upstream {name}")).unwrap_or_default();
    match rule {
        AlertRule::BreakerOpen
        | AlertRule::BudgetExhausted
        | AlertRule::VolumeAnomaly
        | AlertRule::Freshness => "spillway status".into(),
        AlertRule::ValidationWarning | AlertRule::SchemaDrift => "spillway check --print".into(),
        AlertRule::FailingFast => format!("spillway dlq list{filter} --since 1h"),
        AlertRule::DeadLetterRate | AlertRule::StoreFull => format!("spillway dlq stats{filter}"),
        AlertRule::DeadLetterAge | AlertRule::PipelineFailure => {
            format!("spillway dlq list{filter}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const START: Stamp = Stamp(1_800_000_000_000);

    /// What fires after these days of traffic, each given as its requests and dead letters.
    fn firing(days: &[(u64, u64)], uptime: Duration) -> Vec<(AlertRule, bool)> {
        let (mut history, mut now) = (History::new(START), START);
        for &(requests, stored) in days {
            history.add(Hour { requests, stored }, now + Duration::from_hours(12));
            now = now + Duration::from_hours(24);
        }
        let rules = &Config::of_urls(Vec::new()).unwrap().alerts.rules;
        let facts = UpstreamFacts {
            name: "api",
            history: &history,
            outages: Vec::new(),
            oldest_open: None,
            freshness: None,
            is_failing_fast: false,
        };
        let findings =
            Judge { rules, now, uptime, has_ended: false, firing: Vec::new() }.upstream(&facts);
        findings.iter().map(|finding| (finding.rule, finding.is_critical)).collect()
    }

    #[test]
    fn the_dead_letter_rate_has_two_levels_and_ignores_a_handful_and_yesterday() {
        let after = |days: &[_]| firing(days, Duration::MAX);
        assert_eq!(after(&[(1000, 10)]), []);
        assert_eq!(after(&[(1000, 11)]), [(AlertRule::DeadLetterRate, false)]);
        assert_eq!(after(&[(1000, 51)]), [(AlertRule::DeadLetterRate, true)]);
        assert_eq!(after(&[(20, 20)]), []);
        assert_eq!(after(&[(1000, 900), (1000, 0)]), []);
    }

    #[test]
    fn volume_is_judged_after_a_week_and_not_as_a_job_starts() {
        let days = |count, last| [vec![(1000, 0); count], vec![(last, 0)]].concat();
        assert_eq!(firing(&days(5, 0), Duration::MAX), []);
        assert_eq!(firing(&days(6, 499), Duration::MAX), [(AlertRule::VolumeAnomaly, false)]);
        assert_eq!(firing(&days(30, 499), Duration::MAX), [(AlertRule::VolumeAnomaly, false)]);
        assert_eq!(firing(&days(30, 501), Duration::MAX), []);
        assert_eq!(firing(&days(30, 0), Duration::from_secs(5)), []);
    }
}
