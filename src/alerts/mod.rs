//! Alerts: judged here, because many jobs are gone before anything scrapes them. This runs on the
//! main thread and reads only counters, so it cannot slow traffic.

mod alert;
mod history;
mod outbox;
mod payload;
mod rules;
mod send;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch as channel};
use tokio::time::{Instant, sleep_until};

pub use alert::{Alert, AlertStatus};
pub use rules::RunEnd;
use rules::{Finding, Judge};
pub use send::send;

use crate::config::{AlertRule, Config, Severity};
use crate::hub::{Active, Hub};
use crate::stamp::Stamp;
use crate::telemetry::rarely;

const TICK: Duration = Duration::from_millis(500);
/// How much history a crash can lose.
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// At a stop, channels get this long. What they have not taken is sent after the next start.
const LAST_CALL: Duration = Duration::from_secs(10);
const META_KEY: &str = "alerts";

/// The alerts that are firing.
pub type Firing = channel::Receiver<Vec<Alert>>;

/// Tells the engine to judge once more, with the end of the run if there was one, and to finish.
pub struct LastWord {
    pub run: Option<RunEnd>,
    pub by: Instant,
}

/// What survives a restart.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    watch: watch::Watch,
    raised: Vec<Raised>,
    outbox: outbox::Outbox,
}

#[derive(Serialize, Deserialize)]
struct Raised {
    alert: Alert,
    /// The channels that have been told, and so must hear when it clears.
    told: BTreeSet<String>,
    /// It is sent again only if it rises above this.
    highest: Option<Severity>,
}

pub struct Engine {
    hub: Arc<Hub>,
    memory: Memory,
    firing: channel::Sender<Vec<Alert>>,
    /// Whether this process runs a command, whose end alone decides `pipeline_failure`.
    is_job: bool,
    save_at: Option<Instant>,
}

impl Engine {
    pub async fn load(hub: Arc<Hub>, is_job: bool) -> (Self, Firing) {
        let saved = hub.ledger.store.write(|tx| tx.meta(META_KEY)).await.ok().flatten();
        let memory = saved.map(|json| serde_json::from_str(&json)).transpose();
        let memory = memory.inspect_err(
            |error| tracing::warn!(%error, "the alerts' history cannot be read, and starts again"),
        );
        let (firing, receiver) = channel::channel(Vec::new());
        (
            Self {
                hub,
                memory: memory.ok().flatten().unwrap_or_default(),
                firing,
                is_job,
                save_at: None,
            },
            receiver,
        )
    }

    pub async fn run(mut self, mut last_word: oneshot::Receiver<LastWord>) {
        let last = loop {
            self.judge(None, false).await;
            tokio::select! {
                () = self.deliver_until(Instant::now() + TICK, false) => {}
                last = &mut last_word => break last,
            }
        };
        let Ok(LastWord { run, by }) = last else { return };
        self.judge(run, true).await;
        self.save().await;
        self.deliver_until(by.min(Instant::now() + LAST_CALL), true).await;
    }

    async fn deliver_until(&mut self, end: Instant, or_until_done: bool) {
        while Instant::now() < end && !(or_until_done && self.memory.outbox.is_empty()) {
            self.memory
                .outbox
                .start_due(&self.hub.active.load().config.alerts.channels, Stamp::now());
            tokio::select! {
                () = self.memory.outbox.settle_one() => self.save().await,
                () = sleep_until(end.min(Instant::now() + TICK)) => {}
            }
        }
    }

    async fn judge(&mut self, run: Option<RunEnd>, is_last: bool) {
        let (active, now) = (self.hub.active.load_full(), Stamp::now());
        self.memory.watch.count_backlog(&self.hub, is_last).await;
        if self.memory.watch.observe(&active, now) {
            self.save_at.get_or_insert(Instant::now() + SAVE_EVERY);
        }
        let mut current = self.current_alerts(&active, run, now);
        // The count of open entries may be some seconds old, which is not good enough to send.
        if !current.iter().map(Alert::gist).eq(self
            .memory
            .raised
            .iter()
            .map(|raised| raised.alert.gist()))
        {
            self.memory.watch.count_backlog(&self.hub, true).await;
            current = self.current_alerts(&active, run, now);
        }
        if self.memory.reconcile(current, &active.config, now)
            || self.save_at.is_some_and(|at| at <= Instant::now())
        {
            self.save().await;
        }
        self.firing
            .send_replace(self.memory.raised.iter().map(|raised| raised.alert.clone()).collect());
    }

    fn current_alerts(&self, active: &Active, run: Option<RunEnd>, now: Stamp) -> Vec<Alert> {
        let (Memory { watch, raised, .. }, rules) = (&self.memory, &active.config.alerts.rules);
        let raised_for = |rule, upstream: Option<&str>| {
            raised
                .iter()
                .map(|raised| &raised.alert)
                .find(|alert| alert.rule == rule && alert.upstream.as_deref() == upstream)
        };
        let (uptime, has_ended) = (now.since(self.hub.started_at), run.is_some());
        let mut alerts = Vec::new();
        for upstream in active.upstreams.values().map(Some).chain([None]) {
            let name = upstream.map(|upstream| upstream.name());
            let judge = Judge {
                rules,
                now,
                uptime,
                has_ended,
                is_firing: &|rule| raised_for(rule, name).is_some(),
            };
            let findings: Vec<Finding> = match upstream {
                Some(upstream) => {
                    watch.facts(upstream).map(|facts| judge.upstream(&facts)).unwrap_or_default()
                }
                None => judge
                    .store(watch.open_share, self.hub.ledger.is_refusing())
                    .into_iter()
                    .chain(run.and_then(|run| judge.run(run)))
                    .collect(),
            };
            alerts.extend(
                findings.into_iter().map(|finding| watch.alert(active, name, finding, now)),
            );
        }
        // A failed run stands until another ends well or, with no runs, until nothing is left open.
        let stands = !has_ended && (self.is_job || watch.open.count > 0);
        alerts.extend(raised_for(AlertRule::PipelineFailure, None).filter(|_| stands).cloned());
        alerts.retain(|alert| rules.routing(alert.rule).enabled);
        alerts
    }

    async fn save(&mut self) {
        self.save_at = None;
        let json = serde_json::to_string(&self.memory).unwrap_or_default();
        let saving = self.hub.ledger.store.write(move |tx| tx.put_meta(META_KEY, &json));
        // Alerts must go out even when it is the disk that hangs.
        if let Ok(Err(error)) = tokio::time::timeout(TICK, saving).await {
            rarely!(warn, %error, "cannot save the alerts' history");
        }
    }
}

impl Memory {
    /// Makes `current` the alerts that are raised, and says whether anyone is to be told anything.
    fn reconcile(&mut self, current: Vec<Alert>, config: &Config, now: Stamp) -> bool {
        let mut cleared = std::mem::take(&mut self.raised);
        let mut has_news = false;
        for mut alert in current {
            let is_same = |old: &Raised| old.alert.gist().0 == alert.gist().0;
            let (mut told, mut highest) = (BTreeSet::new(), None);
            if let Some(old) =
                cleared.iter().position(is_same).map(|index| cleared.swap_remove(index))
            {
                (alert.id, alert.since, told, highest) =
                    (old.alert.id, old.alert.since, old.told, old.highest);
                set_gauge(&old.alert, old.alert.severity == alert.severity);
            }
            let has_risen = Some(alert.severity) > highest;
            if has_risen {
                log(&alert);
            }
            for channel in channels_for(config, &alert) {
                if told.insert(channel.into()) || has_risen {
                    self.outbox.push(channel, &alert, now);
                    has_news = true;
                }
            }
            has_news |= has_risen;
            self.raised.push(Raised { highest: highest.max(Some(alert.severity)), alert, told });
        }
        for Raised { mut alert, told, .. } in cleared {
            alert.status = AlertStatus::Resolved;
            alert.counts.open = self.watch.open_at(alert.upstream.as_deref());
            set_gauge(&alert, false);
            log(&alert);
            told.iter().for_each(|channel| self.outbox.push(channel, &alert, now));
            has_news = true;
        }
        // Last, as alerts that differ only in their subject share a gauge.
        self.raised.iter().for_each(|raised| set_gauge(&raised.alert, true));
        has_news
    }
}

fn channels_for<'a>(config: &'a Config, alert: &Alert) -> impl Iterator<Item = &'a str> + use<'a> {
    let (named, severity) = (config.alerts.rules.routing(alert.rule).channels, alert.severity);
    (config.alerts.channels.iter())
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

/// What `spillway alerts test` sends.
pub fn sample(config: &Config, severity: Severity) -> Alert {
    let summary = "This is a test of Spillway's alerts. Nothing is wrong".into();
    let finding = Finding {
        rule: AlertRule::BreakerOpen,
        subject: Some("test".into()),
        summary,
        is_critical: false,
    };
    let upstream = config.upstreams.first().map(|upstream| upstream.name.as_str());
    Alert { severity, ..watch::bare_alert(config, upstream, finding, Stamp::now()) }
}
