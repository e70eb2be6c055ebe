//! `spillway status` and `spillway health`

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use http::Request;

use super::output::{age, entries, json_line, or_dash, printable, table};
use super::session::{Session, json};
use crate::admin::{Status, UpstreamStatus};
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
    _ = Session::Proxy(address, None).call(Request::get("/readyz"), ().into()).await?;
    Ok(ExitCode::SUCCESS)
}

pub async fn run(args: Args, source: &Source) -> anyhow::Result<ExitCode> {
    let settings = source.load_store()?;
    let Some(address) = Store::holder(&settings.dir) else {
        let open = Filter::default().or_states(&State::OPEN);
        let open = Reader::open(&settings)?
            .map(|reader| reader.db().stats(&open, Stamp::now()))
            .transpose()?;
        bail!(
            "no proxy is running on {}, which has {} open",
            settings.dir.display(),
            entries(open.map_or(0, |open| open.count))
        );
    };
    let session = Session::Proxy(address, source.load_token()?);
    let status: Status = json(session.call(Request::get("/api/status"), ().into()).await?).await?;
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
    let mut lines = vec![
        format!(
            "Spillway {version}, up {}{}",
            age(status.started_at),
            if status.ready { "" } else { ", shutting down" }
        ),
        format!(
            "Store: {} open, {} of {}{}",
            entries(store.open),
            ByteSize(store.bytes),
            ByteSize(store.max_bytes),
            if store.refusing { ", REFUSING new entries" } else { "" }
        ),
    ];
    lines.extend(
        status
            .reload_error
            .iter()
            .map(|error| format!("The configuration file is not in force: {error}")),
    );
    lines.extend(status.alerts.iter().map(|alert| {
        format!(
            "ALERT {} ({}, {}): {}",
            alert.rule,
            alert.severity,
            age(alert.since),
            alert.summary
        )
    }));
    lines.push(format!(
        "\n{}",
        table([heading.map(String::from)].into_iter().chain(status.upstreams.iter().map(row)))
    ));
    let failures = status.upstreams.iter().filter_map(|upstream| {
        let last = upstream.last_failure.as_ref()?;
        Some(format!("\n{} last failed {} ago: {}", upstream.name, age(last.at), last.error))
    });
    lines.extend(Some(failures.collect::<String>()).filter(|text| !text.is_empty()));
    lines.join("\n")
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
