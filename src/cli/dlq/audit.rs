//! `spillway dlq audit`

use std::io::{BufWriter, Write, stdout};

use crate::cli::output::{json_line, or_dash, printable};
use crate::config::Source;
use crate::message::mask::{MASK, Secrets};
use crate::message::secret_names::is_secret;
use crate::stamp::Stamp;
use crate::store::{Audit, Filter, Fix};

#[derive(clap::Args)]
pub struct Args {
    /// Requests to this upstream
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// The Spillway-Run-Id header
    #[arg(long)]
    run_id: Option<String>,
    /// At or after this: an age such as 2h, a date in UTC, or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    since: Option<Stamp>,
    /// At most this many requests, oldest first
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// Lift the masks from secrets
    #[arg(long)]
    reveal: bool,
    /// Print one JSON object for each request
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, source: &Source) -> anyhow::Result<()> {
    let Some(reader) = super::look(source, &Filter::default())? else { return Ok(()) };
    let (db, mut out) = (reader.db(), BufWriter::new(stdout().lock()));
    let is_wanted = |audit: &Audit| {
        args.upstream.as_ref().is_none_or(|name| audit.upstream == *name)
            && (args.run_id.is_none() || args.run_id == audit.run_id)
    };
    let records = db
        .audit(args.since.unwrap_or_default())
        .filter(|audit| audit.as_ref().map_or(true, is_wanted));
    for audit in records.take(args.limit.unwrap_or(usize::MAX)) {
        let mut audit = audit?;
        if !args.reveal {
            audit.fixes.iter_mut().for_each(mask);
        }
        if args.json {
            json_line(&mut out, &audit)?;
            continue;
        }
        let Audit { at, upstream, method, target, .. } = &audit;
        writeln!(out, "{}", printable(&format!("{at} {upstream} {method} {target}")))?;
        for Fix { line, pointer, before, after } in &audit.fixes {
            let line = line.map(|line| format!("line {line} ")).unwrap_or_default();
            let change = format!("{line}{pointer}: {} → {after}", or_dash(before.as_ref()));
            writeln!(out, "  {}", printable(&change))?;
        }
    }
    Ok(out.flush()?)
}

fn mask(fix: &mut Fix) {
    let is_secret = fix.pointer.split('/').any(is_secret) || is_secret(&fix.pointer);
    for value in fix.before.iter_mut().chain([&mut fix.after]) {
        *value = if is_secret { format!("\"{MASK}\"") } else { Secrets::default().mask_str(value) };
    }
}
