//! `spillway status` and `spillway health`

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, bail};
use bytesize::ByteSize;

use super::output::{age, entries, headed_table, json_line, or_dash, printable};
use super::session::{Session, json};
use crate::admin::{Status, UpstreamStatus};
use crate::alerts::Alert;
use crate::config::Source;
use crate::stamp::Stamp;
use crate::store::{Filter, Reader, Store};
use crate::terms::State;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn health(source: &Source) -> anyhow::Result<ExitCode> {
    let address =
        Store::holder(&source.load_store()?.dir).context("no proxy is running on this store")?;
    _ = Session::Proxy(address, None).get("/readyz").await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn run(args: Args, source: &Source) -> anyhow::Result<ExitCode> {
    let settings = source.load_store()?;
    let Some(address) = Store::holder(&settings.dir) else {
        let open = Filter::default().or_states(&State::OPEN);
        let count = match Reader::open(&settings)? {
            Some(reader) => reader.db().stats(&open, Stamp::now())?.count,
            None => 0,
        };
        bail!(
            "no proxy is running on {}, which has {} open",
            settings.dir.display(),
            entries(count)
        );
    };
    let session = Session::Proxy(address, source.load_token()?);
    let status: Status = json(session.get("/api/status").await?).await?;
    if args.json {
        json_line(&mut stdout(), &status)?;
    } else {
        writeln!(stdout(), "{}", printable(&describe(&status)))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(status: &Status) -> String {
    let Status { version, store, .. } = status;
    let heading = [
        "UPSTREAM", "BREAKER", "GATE", "BUDGET", "REQUESTS", "RETRIES", "GAVE UP", "OPEN", "OLDEST",
    ];
    let mut text = format!(
        "Spillway {version}, up {}{}\nStore: {} open, {} of {}{}\n",
        age(status.started_at),
        if status.ready { "" } else { ", shutting down" },
        entries(store.open),
        ByteSize(store.bytes),
        ByteSize(store.max_bytes),
        if store.refusing { ", REFUSING new entries" } else { "" }
    );
    if let Some(error) = &status.reload_error {
        text += &format!("The configuration file is not in force: {error}\n");
    }
    for Alert { rule, severity, since, summary, .. } in &status.alerts {
        text += &format!("ALERT {rule} ({severity}, {}): {summary}\n", age(*since));
    }
    text += &format!("\n{}", headed_table(heading, status.upstreams.iter().map(row)));
    let mut failures = String::new();
    for UpstreamStatus { name, last_failure, .. } in &status.upstreams {
        if let Some(last) = last_failure {
            failures += &format!("\n{name} last failed {} ago: {}", age(last.at), last.error);
        }
    }
    if failures.is_empty() { text } else { format!("{text}\n{failures}") }
}

fn row(upstream: &UpstreamStatus) -> [String; 9] {
    let gate = &upstream.gate;
    let pace = match (gate.held_seconds, gate.paced_per_second) {
        (Some(seconds), _) => format!("held {seconds:.0}s"),
        (None, Some(rate)) => format!("paced {rate:.0}/s"),
        (None, None) => "free".into(),
    };
    [
        upstream.name.clone(),
        upstream.breaker.to_string(),
        if gate.waiting > 0 { format!("{pace}, {} waiting", gate.waiting) } else { pace },
        format!("{:.0}/{}", upstream.budget_tokens.floor(), upstream.budget_burst),
        upstream.requests.to_string(),
        upstream.retries.to_string(),
        upstream.give_ups.to_string(),
        upstream.dead_letters.count.to_string(),
        or_dash(upstream.dead_letters.oldest.map(age)),
    ]
}
