//! The rules: from what is so, to what should be firing. No clock and no I/O.

use std::time::Duration;

use super::history::History;
use crate::config::{AlertRule, AlertRules, Share};
use crate::stamp::Stamp;

/// A share must fall this far back before its alert clears, so that it does not flap.
const CLEARS_AT: f64 = 0.9;
/// A job that has just started is given this long to succeed, and an hour to reach its volume.
const SETTLING: [Duration; 2] = [Duration::from_mins(1), Duration::from_hours(1)];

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

pub struct Judge<'a> {
    pub rules: &'a AlertRules,
    pub now: Stamp,
    pub uptime: Duration,
    /// Whether a job has ended, so that its figures are final.
    pub has_ended: bool,
    pub is_firing: &'a dyn Fn(AlertRule) -> bool,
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

    fn bar(&self, rule: AlertRule, Share(share): Share) -> f64 {
        if (self.is_firing)(rule) { share * CLEARS_AT } else { share }
    }

    fn breaker_open(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let (rule, threshold) = (AlertRule::BreakerOpen, self.rules.breaker_open.threshold);
        let is_outage = |(open_for, is_blip): &(Duration, bool)| {
            (self.is_firing)(rule) || threshold.map_or(!is_blip, |least| *open_for >= least)
        };
        // A restart forgets the breaker, but only a success shows that the outage is over.
        let is_unproven = (self.is_firing)(rule)
            && facts.history.last_success.is_none_or(|at| self.now.since(at) > self.uptime)
            && self.uptime < SETTLING[1];
        (facts.outages.iter().any(is_outage) || is_unproven)
            .then(|| finding(rule, format!("{} is down: its circuit breaker is open", facts.name)))
    }

    fn dead_letter_rate(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let (rule, settings, day) = (
            AlertRule::DeadLetterRate,
            &self.rules.dead_letter_rate,
            facts.history.last_day(self.now),
        );
        let share = day.stored as f64 / day.requests.max(1) as f64;
        let is_critical = share > settings.critical_threshold.0;
        (day.requests >= settings.min_requests.into()
            && (is_critical || share > self.bar(rule, settings.threshold)))
        .then(|| {
            let summary = format!(
                "{:.1}% of {}'s requests in 24 hours became dead letters ({} of {})",
                share * 100.0,
                facts.name,
                day.stored,
                day.requests
            );
            Finding { is_critical, ..finding(rule, summary) }
        })
    }

    fn dead_letter_age(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let oldest = facts
            .oldest_open
            .filter(|at| self.now.since(*at) > self.rules.dead_letter_age.threshold)?;
        Some(finding(
            AlertRule::DeadLetterAge,
            format!("{} has a dead letter that has been open since {oldest}", facts.name),
        ))
    }

    fn budget_exhausted(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let refused = facts.history.refused_retries.count(self.now);
        (refused >= self.rules.budget_exhausted.threshold.max(1).into()).then(|| {
            finding(
                AlertRule::BudgetExhausted,
                format!("{}'s retry budget is spent; retries refused: {refused}", facts.name),
            )
        })
    }

    fn volume_anomaly(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let (rule, settings) = (AlertRule::VolumeAnomaly, &self.rules.volume_anomaly);
        let average = facts
            .history
            .daily_average(self.now)
            .filter(|average| *average >= settings.min_requests.into())?;
        let (day, is_firing) = (facts.history.last_day(self.now).requests, (self.is_firing)(rule));
        let least = average * settings.threshold.0 / if is_firing { CLEARS_AT } else { 1.0 };
        ((day as f64) < least && (is_firing || self.has_ended || self.uptime >= SETTLING[1])).then(
            || {
                finding(
                    rule,
                    format!(
                        "{} had {day} requests in 24 hours, against {average:.0} on an average day",
                        facts.name
                    ),
                )
            },
        )
    }

    fn freshness(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let (rule, most) =
            (AlertRule::Freshness, facts.freshness.or(self.rules.freshness.threshold)?);
        let is_stale =
            self.now.since(facts.history.last_success.unwrap_or(facts.history.since)) > most;
        (is_stale
            && ((self.is_firing)(rule) || self.has_ended || self.uptime >= most.min(SETTLING[0])))
        .then(|| {
            finding(
                rule,
                format!(
                    "{} has had no success for over {}",
                    facts.name,
                    humantime::format_duration(most)
                ),
            )
        })
    }

    fn validation_warning(&self, facts: &UpstreamFacts) -> Option<Finding> {
        let count = facts.history.warnings.count(self.now);
        let last = facts
            .history
            .last_warning
            .as_ref()
            .filter(|_| count >= self.rules.validation_warning.threshold.max(1).into())?;
        Some(finding(
            AlertRule::ValidationWarning,
            format!("Bodies sent to {} fail validate.warn ({count} so far): {last}", facts.name),
        ))
    }

    fn failing_fast(&self, facts: &UpstreamFacts) -> Option<Finding> {
        facts.is_failing_fast.then(|| {
            finding(
                AlertRule::FailingFast,
                format!(
                    "Nearly all writes to {} are rejected, so they are no longer accepted",
                    facts.name
                ),
            )
        })
    }

    fn schema_drift(&self, facts: &UpstreamFacts) -> impl Iterator<Item = Finding> {
        let recent = facts
            .history
            .unnamed_fields
            .iter()
            .filter(|(_, at)| self.now.since(**at) < self.rules.schema_drift.threshold);
        recent.map(|(field, _)| {
            let summary = format!(
                "Bodies sent to {} have a field that the schema does not name: {field}",
                facts.name
            );
            Finding { subject: Some(field.clone()), ..finding(AlertRule::SchemaDrift, summary) }
        })
    }

    pub fn store(&self, open_share: f64, is_refusing: bool) -> Option<Finding> {
        let rule = AlertRule::StoreFull;
        if is_refusing {
            return Some(Finding {
                is_critical: true,
                ..finding(
                    rule,
                    "The store is refusing entries: failed requests are not being kept".into(),
                )
            });
        }
        (open_share > self.bar(rule, self.rules.store_full.threshold)).then(|| {
            finding(
                rule,
                format!("Open dead letters fill {:.0}% of store.max_size", open_share * 100.0),
            )
        })
    }

    pub fn run(&self, RunEnd { code, left_open }: RunEnd) -> Option<Finding> {
        (code != 0 || left_open >= self.rules.pipeline_failure.threshold.max(1).into()).then(|| {
            finding(
                AlertRule::PipelineFailure,
                format!("The command exited with {code}; entries left open: {left_open}"),
            )
        })
    }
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
    use super::super::history::Hour;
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
            Judge { rules, now, uptime, has_ended: false, is_firing: &|_| false }.upstream(&facts);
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
