//! `spillway dlq replay --fix`. The command runs here, never in the proxy.

use std::collections::HashSet;
use std::process::Stdio;

use anyhow::{Context, ensure};
use http::Request;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use uuid::Uuid;

use crate::cli::output::{entries, printable};
use crate::cli::session::Session;
use crate::store::{Db, Entry, Filter, Pager};

/// Past this many failures, it is the command that is wrong.
const MAX_FAILURES: usize = 10_000;

/// Passes each selected body through `command`, and returns the entries that it failed for. With no
/// session, nothing is stored.
pub async fn fix_all(
    db: &Db<'_>,
    session: Option<&Session>,
    filter: &Filter,
    command: &str,
) -> anyhow::Result<HashSet<Uuid>> {
    let (mut pager, mut failed, mut changed) = (Pager::new(filter.clone()), HashSet::new(), 0);
    while let page = pager.next_page(db)?
        && !page.is_empty()
    {
        for entry in page.iter().filter(|entry| entry.state.is_open()) {
            match fix(db, session, entry, command).await {
                Ok(is_changed) => changed += u64::from(is_changed),
                Err(error) => {
                    let why = printable(&format!("{error:#}"));
                    eprintln!("spillway: --fix failed for {}: {why}", entry.id);
                    failed.insert(entry.id);
                    ensure!(
                        failed.len() < MAX_FAILURES,
                        "--fix failed {MAX_FAILURES} times; nothing was sent"
                    );
                }
            }
        }
    }
    let verb = if session.is_some() { "changed" } else { "would change" };
    eprintln!("--fix {verb} {}.", entries(changed));
    Ok(failed)
}

/// Says whether the body changed. The command always gets it as it arrived, so that running a
/// replay again fixes nothing twice.
async fn fix(
    db: &Db<'_>,
    session: Option<&Session>,
    entry: &Entry,
    command: &str,
) -> anyhow::Result<bool> {
    let read = |body| {
        db.chunks(entry.id, body).collect::<Result<Vec<_>, _>>().map(|chunks| chunks.concat())
    };
    let original = read(entry.original_body.unwrap_or(entry.body))?;
    let fixed = pipe_through(command, entry.id, &original).await?;
    let is_changed = fixed != read(entry.body)?;
    if is_changed && let Some(session) = session {
        let request = Request::put(format!("/api/dead-letters/{}/body", entry.id));
        _ = session.call(request, fixed.into()).await?;
    }
    Ok(is_changed)
}

async fn pipe_through(command: &str, id: Uuid, body: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .env("SPILLWAY_ID", id.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start a shell")?;
    let mut input = child.stdin.take().context("the shell has no input")?;
    let feed = async {
        // The command need not read its input.
        let _ = input.write_all(body).await;
        drop(input);
    };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    ensure!(output.status.success(), "{}", output.status);
    ensure!(!output.stdout.is_empty() || body.is_empty(), "it wrote nothing");
    Ok(output.stdout)
}
