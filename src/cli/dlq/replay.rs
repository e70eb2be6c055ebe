//! `spillway dlq replay`

use std::collections::HashSet;
use std::fs::File;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::bail;
use http::Request;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::io::AsyncBufReadExt;

use crate::admin::reader;
use crate::cli::UNDELIVERED;
use crate::cli::output::{entries, json_line, printable, private_file};
use crate::cli::session::{Needs, Session};
use crate::cli::signals::{STOP, Signals};
use crate::config::Source;
use crate::replay::{Event, Options, Summary, Verdict};
use crate::stamp::Stamp;
use crate::store::{Filter, Reader};
use crate::terms::State;

#[derive(clap::Args)]
pub struct Args {
    /// Say what would be sent, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Start entries no faster than this, as in 10/s or 600/min
    #[arg(long)]
    rate: Option<String>,
    /// Set a header on each request, such as a fresh credential; repeatable, and never stored
    #[arg(long, short = 'H', value_name = "'NAME: VALUE'")]
    header: Vec<String>,
    /// Pass each body through this shell command first; the original is kept
    #[arg(long, value_name = "CMD")]
    fix: Option<String>,
    /// Append each entry's answer, beside the failure it had before, to this JSON Lines file
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    responses: Option<PathBuf>,
    /// Lift the masks from secrets in --responses
    #[arg(long, requires = "responses")]
    reveal: bool,
    /// Also send entries that were stored when their upstream had another url
    #[arg(long)]
    to_new_url: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(args: Args, source: &Source) -> anyhow::Result<ExitCode> {
    let mut summary = Summary::default();
    if let Some(store) = super::look(source, &args.filter)? {
        let work = async |session: &Session| replay(&store, session, &args).await;
        summary = Session::during(source, Needs::Upstreams, work).await?;
        mention_undecided(&store, &args.filter)?;
    }
    if args.json {
        json_line(&mut stdout(), &summary)?;
    } else {
        writeln!(stdout(), "{}", printable(&describe(&summary, args.dry_run)))?;
    }
    Ok(if summary.remaining > 0 && !args.dry_run { UNDELIVERED.into() } else { ExitCode::SUCCESS })
}

async fn replay(store: &Reader, session: &Session, args: &Args) -> anyhow::Result<Summary> {
    let mut options = Options {
        filter: args.filter.clone().or_states(&[State::Pending]),
        except: HashSet::new(),
        dry_run: args.dry_run,
        before_fix: args.fix.is_some(),
        rate: args.rate.clone(),
        headers: args.header.clone(),
        to_new_url: args.to_new_url,
        responses: args.responses.is_some(),
        reveal: args.reveal,
    };
    if let Some(command) = &args.fix {
        // Entries stored from now on would miss the fix.
        let now = Stamp::now();
        options.filter.until = Some(options.filter.until.map_or(now, |until| until.min(now)));
        let session = (!args.dry_run).then_some(session);
        options.except =
            super::fix::fix_all(&store.db(), session, &options.filter, command).await?;
    }
    let mut summary = follow(session, args, &options).await?;
    summary.pass_over(options.except.len() as u64, "--fix failed for it");
    Ok(summary)
}

/// Runs the replay and shows its progress. A signal stops it, once the entries in flight are done.
async fn follow(session: &Session, args: &Args, options: &Options) -> anyhow::Result<Summary> {
    let append = |path| private_file(path, File::options().append(true));
    let mut responses = args.responses.as_deref().map(append).transpose()?;
    let mut signals = Signals::catch(&STOP)?;
    let mut lines = pin!(reader(session.post("/api/dead-letters/replay", options).await?).lines());
    let bar = if args.dry_run { ProgressBar::hidden() } else { progress_bar()? };
    let (mut running, mut failed) = (None, 0);
    loop {
        let line = tokio::select! {
            line = lines.next_line() => line.ok().flatten(),
            _ = signals.next(), if running.is_some() => {
                bar.set_message("finishing the entries in flight");
                let stop = format!("/api/replays/{}", running.take().unwrap_or_default());
                _ = session.call(Request::delete(stop), ().into()).await?;
                continue;
            }
        };
        let Some(line) = line else {
            bail!("the proxy stopped during the replay; run it again to go on")
        };
        match serde_json::from_str(&line)? {
            Event::Start { replay, total } => {
                running = Some(replay);
                bar.set_length(total);
            }
            Event::Entry(report) => {
                bar.inc(1);
                if report.result == Verdict::Failed {
                    failed += 1;
                    bar.set_message(format!("{failed} failed"));
                }
                if let Some(file) = &mut responses
                    && report.result != Verdict::Skipped
                {
                    file.write_all((serde_json::to_string(&report)? + "\n").as_bytes())?;
                }
                if args.dry_run && !args.json && report.result == Verdict::WouldSend {
                    let (id, upstream) = (report.id, report.upstream);
                    let line = format!("{id} {upstream} {} {}", report.method, report.target);
                    writeln!(stdout(), "{}", printable(&line))?;
                }
            }
            Event::Summary(summary) => {
                bar.finish_and_clear();
                if let Some(file) = responses {
                    let _ = file.sync_all();
                }
                return Ok(summary);
            }
        }
    }
}

fn progress_bar() -> anyhow::Result<ProgressBar> {
    let template = "{bar:40} {human_pos}/{human_len}  {eta} left  {msg}";
    Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?))
}

/// A plain replay leaves these out, which should not look as if nothing were left.
fn mention_undecided(store: &Reader, filter: &Filter) -> anyhow::Result<()> {
    if filter.state.is_none() && filter.ids.is_empty() {
        let undecided = filter.clone().or_states(&[State::Review, State::Quarantined]);
        if let count @ 1.. = store.db().stats(&undecided, Stamp::now())?.count {
            eprintln!(
                "{} in review or quarantine: replay those by id or with --state, or discard them.",
                entries(count)
            );
        }
    }
    Ok(())
}

fn describe(summary: &Summary, dry_run: bool) -> String {
    let Summary { resolved, failed, skipped, would_send, .. } = summary;
    let mut text = if dry_run {
        format!("Would send {}, and skip {skipped}.", entries(*would_send))
    } else {
        format!("{resolved} resolved, {failed} failed, {skipped} skipped.")
    };
    for (verb, reasons) in
        [("failed", &summary.failed_because), ("skipped", &summary.skipped_because)]
    {
        text.extend(reasons.iter().map(|(why, count)| format!("\n  {count} {verb}: {why}")));
    }
    if let Some(why) = &summary.stopped {
        text += &format!("\nStopped early: {why}.");
    }
    text
}
