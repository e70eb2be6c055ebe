//! `spillway dlq`

mod audit;
mod decide;
mod export;
mod fix;
mod import;
mod list;
mod replay;
mod show;
mod stats;

use std::process::ExitCode;

use anyhow::{Context, bail};

use crate::config::Source;
use crate::ledger::Decision;
use crate::store::{Filter, Reader};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List entries, oldest first: the open ones, unless --state or ids say otherwise
    List(Chosen),
    /// Show one entry: its request, attempts, last response and changes
    Show(show::Args),
    /// Resend entries: the pending ones, unless --state or ids say otherwise
    Replay(replay::Args),
    /// Count entries by upstream, state, category and age
    Stats(Chosen),
    /// Close open entries without sending them
    Discard(decide::Args),
    /// Set entries aside, so that neither redelivery nor a plain replay sends them
    Quarantine(decide::Args),
    /// Erase closed entries, and give back their space
    Purge(Chosen),
    /// Write entries as JSON Lines: the open ones, unless --state or ids say otherwise
    Export(export::Args),
    /// Take in exported entries. Doing so twice changes nothing, and none is sent by itself
    Import(import::Args),
    /// List what validate.fix has changed, with the before and after
    Audit(audit::Args),
}

#[derive(clap::Args)]
pub struct Chosen {
    /// Print JSON, one object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(command: Command, source: &Source) -> anyhow::Result<ExitCode> {
    match command {
        Command::List(args) => list::run(args, source)?,
        Command::Show(args) => show::run(args, source)?,
        Command::Audit(args) => audit::run(args, source)?,
        Command::Stats(args) => stats::run(args, source)?,
        Command::Discard(args) => decide::run(Decision::Discard, args, source).await?,
        Command::Quarantine(args) => decide::run(Decision::Quarantine, args, source).await?,
        Command::Purge(chosen) => decide::run(Decision::Purge, chosen.into(), source).await?,
        Command::Export(args) => export::run(args, source)?,
        Command::Import(args) => return import::run(args, source).await,
        Command::Replay(args) => return replay::run(args, source).await,
    }
    Ok(ExitCode::SUCCESS)
}

/// Opens the store to look at what `filter` selects. None, with a note, if there is no store yet.
fn look(source: &Source, filter: &Filter) -> anyhow::Result<Option<Reader>> {
    let settings = source.load_store()?;
    let dir = settings.dir.display();
    let reader = Reader::open(&settings).with_context(|| settings.cannot_open())?;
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
