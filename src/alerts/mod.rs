//! Alerts: judged here, because many jobs are gone before anything scrapes them. This runs on the
//! main thread and reads only counters, so it cannot slow traffic.

mod alert;
mod history;
mod memory;
mod outbox;
mod payload;
mod rules;
mod send;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch as channel};
use tokio::time::{Instant, sleep_until};

pub use alert::{Alert, AlertStatus};
use memory::Memory;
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

/// Judges the rules at each tick, and sends what has changed.
pub struct Engine {
    hub: Arc<Hub>,
    memory: Memory,
    firing: channel::Sender<Vec<Alert>>,
    /// Whether this process runs a command, whose end alone decides `pipeline_failure`.
    is_job: bool,
    save_at: Option<Instant>,
}

impl Engine {
    /// Takes up where the last process on this store left off.
    pub async fn load(hub: Arc<Hub>, is_job: bool) -> (Self, Firing) {
        let saved = hub.ledger.store.write(|tx| tx.meta(META_KEY)).await.ok().flatten();
        let memory = match saved.map(|json| serde_json::from_str(&json)) {
            Some(Ok(memory)) => memory,
            Some(Err(error)) => {
                tracing::warn!(%error, "the alerts' history cannot be read, and starts again");
                Memory::default()
            }
            None => Memory::default(),
        };
        let (firing, receiver) = channel::channel(Vec::new());
        (Self { hub, memory, firing, is_job, save_at: None }, receiver)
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
        if !self.memory.has_raised(&current) {
            self.memory.watch.count_backlog(&self.hub, true).await;
            current = self.current_alerts(&active, run, now);
        }
        if self.memory.reconcile(current, &active.config, now)
            || self.save_at.is_some_and(|at| at <= Instant::now())
        {
            self.save().await;
        }
        self.firing.send_replace(self.memory.raised().cloned().collect());
    }

    fn current_alerts(&self, active: &Active, run: Option<RunEnd>, now: Stamp) -> Vec<Alert> {
        let (watch, rules) = (&self.memory.watch, &active.config.alerts.rules);
        let judge = |upstream| Judge {
            rules,
            now,
            uptime: now.since(self.hub.started_at),
            has_ended: run.is_some(),
            firing: self.memory.rules_firing_for(upstream),
        };
        let mut alerts = Vec::new();
        for facts in active.upstreams.values().filter_map(|upstream| watch.facts(upstream)) {
            for finding in judge(Some(facts.name)).upstream(&facts) {
                alerts.push(watch.alert(active, Some(facts.name), finding, now));
            }
        }
        let judge = judge(None);
        let of_store = judge.store(watch.open_share, self.hub.ledger.is_refusing());
        let of_run = run.and_then(|run| judge.run(run));
        for finding in [of_store, of_run].into_iter().flatten() {
            alerts.push(watch.alert(active, None, finding, now));
        }
        // A failed run stands until another ends well or, with no runs, until nothing is left open.
        if run.is_none() && (self.is_job || watch.open.count > 0) {
            let failed_run =
                self.memory.raised().find(|alert| alert.rule == AlertRule::PipelineFailure);
            alerts.extend(failed_run.cloned());
        }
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
