//! `spillway dlq list`

use std::io::{BufWriter, Write, stdout};

use crate::cli::output::{age, entries, headed_table, json_line, or_dash, shortened};
use crate::config::Source;
use crate::ledger::gist;
use crate::stamp::Stamp;
use crate::store::Filter;
use crate::terms::State;

/// A table is for reading: it stops here unless --limit says otherwise.
const TABLE_ROWS: u64 = 100;

pub fn run(args: super::Chosen, source: &Source) -> anyhow::Result<()> {
    let filter = args.filter.or_states(&State::OPEN);
    let Some(reader) = super::look(source, &filter)? else { return Ok(()) };
    let (db, mut out) = (reader.db(), BufWriter::with_capacity(64 << 10, stdout().lock()));
    if args.json {
        db.each(filter, |entry| anyhow::Ok(json_line(&mut out, &entry)?))?;
        return Ok(out.flush()?);
    }
    let heading = ["ID", "STATE", "AGE", "UPSTREAM", "REQUEST", "STATUS", "REASON", "ERROR"];
    let mut rows = Vec::new();
    db.each(Filter { limit: filter.limit.or(Some(TABLE_ROWS)), ..filter.clone() }, |entry| {
        let error = gist(&db, &entry);
        rows.push([
            entry.id.to_string(),
            entry.state.to_string(),
            age(entry.first_failed_at),
            entry.upstream,
            shortened(&format!("{} {}", entry.method, entry.target), 48),
            or_dash(entry.status),
            entry.reason.to_string(),
            shortened(&error, 60),
        ]);
        anyhow::Ok(())
    })?;
    let shown = rows.len() as u64;
    if shown == 0 {
        eprintln!("No entries match.");
        return Ok(());
    }
    writeln!(out, "{}", headed_table(heading, rows))?;
    out.flush()?;
    if shown == TABLE_ROWS && filter.limit.is_none() {
        let total = entries(db.stats(&filter, Stamp::now())?.count);
        eprintln!(
            "Showing the oldest {shown} of {total}. Use --limit, a filter or --json for others."
        );
    }
    Ok(())
}
