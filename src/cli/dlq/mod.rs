//! `spillway dlq`

mod list;
mod replay;
mod show;

use std::process::ExitCode;

use anyhow::{Context, bail};

use crate::config::Source;
use crate::store::{Filter, Reader};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List entries, oldest first: the open ones, unless --state or ids say otherwise
    List(list::Args),
    /// Show one entry: its request, attempts, last response and changes
    Show(show::Args),
    /// Resend entries: the pending ones, unless --state or ids say otherwise
    Replay(replay::Args),
}

pub async fn run(command: Command, source: &Source) -> anyhow::Result<ExitCode> {
    match command {
        Command::List(args) => list::run(args, source)?,
        Command::Show(args) => show::run(args, source)?,
        Command::Replay(args) => return replay::run(args, source).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// Opens the store to look at what `filter` selects. None, with a note, if there is no store yet.
fn look(source: &Source, filter: &Filter) -> anyhow::Result<Option<Reader>> {
    let settings = source.load_store()?;
    let dir = settings.dir.display();
    let reader = Reader::open(&settings).with_context(|| format!("cannot open store.dir {dir}"))?;
    let unknown = match &reader {
        Some(reader) => reader.db().unknown_id(filter)?,
        None => {
            eprintln!("There is no store in {dir} yet.");
            filter.ids.first().copied()
        }
    };
    if let Some(id) = unknown {
        bail!("no entry has the id {id}");
    }
    Ok(reader)
}
