//! Logs and the metrics recorder.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;

const LATENCY_BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start_logs(format: LogFormat, level: LevelFilter) {
    let logs =
        tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).with_max_level(level);
    // A closed stderr must not stop the proxy.
    let logs = logs.log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

pub fn start_metrics() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(&LATENCY_BUCKETS)?.install_recorder()?;
    let lines = include_str!("metrics.txt").lines().filter_map(|line| line.split_once(": "));
    for (name, help) in lines {
        // Help is looked up by name, whatever the kind.
        metrics::describe_counter!(name, help);
    }
    Ok(handle)
}

/// Lets a few lines through in each period, and counts the rest.
pub struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    const LINES: u64 = 5;
    const PERIOD: Duration = Duration::from_secs(10);

    pub const fn new() -> Self {
        Self(Mutex::new((None, 0)))
    }

    /// None if this line is to be dropped; else how many were, if any, since the last one.
    pub fn pass(&self) -> Option<Option<u64>> {
        let (started, seen) = &mut *self.0.lock();
        let mut dropped = None;
        if started.is_none_or(|at| at.elapsed() >= Self::PERIOD) {
            dropped = seen.checked_sub(Self::LINES).filter(|count| *count > 0);
            (*started, *seen) = (Some(Instant::now()), 0);
        }
        *seen += 1;
        (*seen <= Self::LINES).then_some(dropped)
    }
}

/// Logs something that can happen to every request, without flooding the log.
macro_rules! rarely {
    ($level:ident, $($event:tt)*) => {{
        static THROTTLE: $crate::telemetry::Throttle = $crate::telemetry::Throttle::new();
        if let Some(similar_lines_dropped) = THROTTLE.pass() {
            tracing::$level!(similar_lines_dropped, $($event)*);
        }
    }};
}
pub(crate) use rarely;

/// An error and its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
