//! The alerts that are raised, and who has been told of each.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::alert::{Alert, AlertStatus};
use super::outbox::Outbox;
use super::watch::Watch;
use crate::config::{AlertRule, Config, Severity};
use crate::stamp::Stamp;

/// What survives a restart.
#[derive(Default, Serialize, Deserialize)]
pub struct Memory {
    pub watch: Watch,
    raised: Vec<Raised>,
    pub outbox: Outbox,
}

#[derive(Serialize, Deserialize)]
struct Raised {
    alert: Alert,
    /// The channels that have been told, and so must hear when it clears.
    told: BTreeSet<String>,
    /// It is sent again only if it rises above this.
    highest: Option<Severity>,
}

impl Memory {
    pub fn raised(&self) -> impl Iterator<Item = &Alert> {
        self.raised.iter().map(|raised| &raised.alert)
    }

    /// With no `upstream`, those that are about the whole proxy.
    pub fn rules_firing_for(&self, upstream: Option<&str>) -> Vec<AlertRule> {
        let concerned = self.raised().filter(|alert| alert.upstream.as_deref() == upstream);
        concerned.map(|alert| alert.rule).collect()
    }

    /// Whether just these are raised already, each at the same severity.
    pub fn has_raised(&self, alerts: &[Alert]) -> bool {
        let raised = self.raised().map(|alert| (alert.topic(), alert.severity));
        raised.eq(alerts.iter().map(|alert| (alert.topic(), alert.severity)))
    }

    /// Makes `current` the alerts that are raised, and says whether anyone is to be told anything.
    pub fn reconcile(&mut self, current: Vec<Alert>, config: &Config, now: Stamp) -> bool {
        let mut cleared = std::mem::take(&mut self.raised);
        let mut has_news = false;
        for alert in current {
            let index = cleared.iter().position(|old| old.alert.topic() == alert.topic());
            let old = index.map(|index| cleared.swap_remove(index));
            has_news |= self.raise(alert, old, config, now);
        }
        for old in cleared {
            self.resolve(old, now);
            has_news = true;
        }
        // Last, as alerts that differ only in their subject share a gauge.
        for alert in self.raised() {
            set_gauge(alert, true);
        }
        has_news
    }

    /// `old` is the same alert as it was last raised. Says whether there is news in it.
    fn raise(
        &mut self,
        mut alert: Alert,
        old: Option<Raised>,
        config: &Config,
        now: Stamp,
    ) -> bool {
        let (mut told, highest) = match old {
            Some(old) => {
                alert.id = old.alert.id;
                alert.since = old.alert.since;
                set_gauge(&old.alert, old.alert.severity == alert.severity);
                (old.told, old.highest)
            }
            None => (BTreeSet::new(), None),
        };
        let has_risen = Some(alert.severity) > highest;
        if has_risen {
            log(&alert);
        }
        let mut has_news = has_risen;
        for channel in channels_for(config, &alert) {
            if told.insert(channel.into()) || has_risen {
                self.outbox.push(channel, &alert, now);
                has_news = true;
            }
        }
        self.raised.push(Raised { highest: highest.max(Some(alert.severity)), alert, told });
        has_news
    }

    fn resolve(&mut self, Raised { mut alert, told, .. }: Raised, now: Stamp) {
        alert.status = AlertStatus::Resolved;
        alert.counts.open = self.watch.open_at(alert.upstream.as_deref());
        set_gauge(&alert, false);
        log(&alert);
        for channel in told {
            self.outbox.push(&channel, &alert, now);
        }
    }
}

fn channels_for<'a>(config: &'a Config, alert: &Alert) -> impl Iterator<Item = &'a str> + use<'a> {
    let (named, severity) = (config.alerts.rules.routing(alert.rule).channels, alert.severity);
    config
        .alerts
        .channels
        .iter()
        .filter(move |channel| named.is_none_or(|named| named.contains(&channel.name)))
        .filter(move |channel| {
            channel.severities.as_ref().is_none_or(|taken| taken.contains(&severity))
        })
        .map(|channel| channel.name.as_str())
}

fn set_gauge(alert: &Alert, is_firing: bool) {
    let upstream = alert.upstream.clone().unwrap_or_default();
    let labels = [
        ("rule", alert.rule.to_string()),
        ("upstream", upstream),
        ("severity", alert.severity.to_string()),
    ];
    metrics::gauge!("spillway_alert_firing", &labels).set(u8::from(is_firing));
}

fn log(alert: &Alert) {
    let Alert { rule, severity, upstream, summary, next, runbook, .. } = alert;
    match alert.status {
        AlertStatus::Firing => {
            tracing::warn!(%rule, %severity, upstream, summary, next, runbook, "alert firing")
        }
        AlertStatus::Resolved => tracing::info!(%rule, upstream, "alert resolved"),
    }
}
