//! `spillway dlq export`

use std::fs::File;
use std::io::{Write, stdout};
use std::path::PathBuf;

use crate::cli::output::{entries, private_file};
use crate::config::Source;
use crate::ledger::Export;
use crate::store::{Db, Filter, StoreError};
use crate::terms::State;

#[derive(clap::Args)]
pub struct Args {
    /// Write to this file, not to stdout
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// From a damaged store, save every open entry that can still be read
    #[arg(long, conflicts_with = "Filter")]
    salvage: bool,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(args: Args, source: &Source) -> anyhow::Result<()> {
    let filter = args.filter.or_states(&State::OPEN);
    let reader = super::look(source, &filter)?;
    let create = |path| private_file(path, File::options().write(true).truncate(true));
    let mut file = args.output.as_deref().map(create).transpose()?;
    let out: &mut dyn Write = match &mut file {
        Some(file) => file,
        None => &mut stdout().lock(),
    };
    match reader.as_ref().map(|reader| reader.db()) {
        Some(db) if args.salvage => salvage(&db, out)?,
        Some(db) => eprintln!("Exported {}.", entries(write(&db, Export::new(filter), out)?)),
        None => {}
    }
    out.flush()?;
    // The store may be deleted next. A pipe or device has nothing to sync.
    if let Some(file) = file
        && file.metadata().is_ok_and(|metadata| metadata.is_file())
    {
        file.sync_all()?;
    }
    Ok(())
}

fn write(db: &Db, mut export: Export, out: &mut dyn Write) -> anyhow::Result<u64> {
    while let piece = export.next_piece(db)?
        && !piece.is_empty()
    {
        out.write_all(&piece)?;
    }
    Ok(export.exported)
}

fn salvage(db: &Db, out: &mut dyn Write) -> anyhow::Result<()> {
    let (mut saved, mut lost) = (0, 0);
    for entry in db.one_by_one()? {
        let written = match entry {
            Ok(entry) if !entry.state.is_open() => continue,
            Ok(entry) => write(db, Export::of(vec![entry]), out),
            Err(error) => Err(error.into()),
        };
        match written {
            Ok(count) => saved += count,
            Err(error) if error.is::<StoreError>() => lost += 1,
            Err(error) => return Err(error),
        }
    }
    eprintln!("Saved {}; up to {lost} could not be read.", entries(saved));
    Ok(())
}
