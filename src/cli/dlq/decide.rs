//! `spillway dlq discard`, `quarantine` and `purge`

use std::io::{Write, stdout};

use super::Chosen;
use crate::admin::Selection;
use crate::cli::output::{entries, json_line};
use crate::cli::session::{Needs, Session, json};
use crate::config::Source;
use crate::ledger::{Decided, Decision};

#[derive(clap::Args)]
pub struct Args {
    /// Every open entry
    #[arg(long)]
    all: bool,
    /// Why, kept with each entry
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    chosen: Chosen,
}

impl From<Chosen> for Args {
    fn from(chosen: Chosen) -> Self {
        Self { all: false, note: None, chosen }
    }
}

pub async fn run(
    decision: Decision,
    Args { all, note, chosen }: Args,
    source: &Source,
) -> anyhow::Result<()> {
    let selection = Selection { filter: chosen.filter, all, note };
    let decided: Decided = Session::during(source, Needs::StoreOnly, async |session| {
        json(session.post(&format!("/api/dead-letters/{decision}"), &selection).await?).await
    })
    .await?;
    if chosen.json {
        return Ok(json_line(&mut stdout(), &decided)?);
    }
    let (done, why_not) = match decision {
        Decision::Discard => ("Discarded", "closed already, or being resent"),
        Decision::Quarantine => ("Quarantined", "closed, quarantined already, or being resent"),
        Decision::Purge => ("Erased", "still open; discard them first"),
    };
    writeln!(stdout(), "{done} {}.", entries(decided.changed))?;
    if decided.skipped > 0 {
        writeln!(stdout(), "Skipped {}: {why_not}.", decided.skipped)?;
    }
    Ok(())
}
