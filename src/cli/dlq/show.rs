//! `spillway dlq show`

use std::io::{IsTerminal, Write, stdout};

use anyhow::Context;
use uuid::Uuid;

use crate::cli::output::{json_line, or_dash, printable, table};
use crate::config::Source;
use crate::ledger::{Text, View, write_body};
use crate::store::Filter;

#[derive(clap::Args)]
pub struct Args {
    id: Uuid,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write the request's body alone
    #[arg(long, conflicts_with = "json")]
    body: bool,
    /// Lift the masks from secrets
    #[arg(long)]
    reveal: bool,
}

pub fn run(args: Args, source: &Source) -> anyhow::Result<()> {
    let reader = super::look(source, &Filter { ids: vec![args.id], ..Filter::default() })?;
    let db = reader.as_ref().context("there is no store")?.db();
    let entry = db.entry(args.id)?.context("the entry has just been erased")?;
    let mut out = stdout().lock();
    if args.body {
        let is_terminal = out.is_terminal();
        write_body(&db, &entry, args.reveal, |bytes| {
            if is_terminal {
                out.write_all(printable(&String::from_utf8_lossy(bytes)).as_bytes())
            } else {
                out.write_all(bytes)
            }
        })?;
    } else if args.json {
        json_line(&mut out, &View::read(&db, entry, args.reveal)?)?;
    } else {
        writeln!(out, "{}", describe(&View::read(&db, entry, args.reveal)?))?;
    }
    Ok(out.flush()?)
}

fn describe(view: &View) -> String {
    let fields = serde_json::to_value(&view.entry).unwrap_or_default();
    let fields = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let fields = fields
        .map(|(name, value)| [name.clone(), value.as_str().map_or(value.to_string(), Into::into)]);
    let order_key = view.order_key.iter().map(|key| ["order_key".into(), key.clone()]);
    let first_line = format!("{} {}{}", view.entry.method, view.url, view.entry.target);
    let attempts = view.history.iter().map(|attempt| {
        let result = attempt.error.clone().unwrap_or_else(|| or_dash(attempt.status));
        [
            attempt.at.to_string(),
            format!("{} ms", attempt.duration_ms),
            or_dash(attempt.outcome),
            result,
        ]
    });
    let changes = view
        .changes
        .iter()
        .map(|change| [change.at.to_string(), change.state.to_string(), change.note.clone()]);
    let response = view
        .response
        .as_ref()
        .map(|answer| message(&answer.status.to_string(), &answer.headers, &answer.body));
    let sections = [
        ("Request", message(&first_line, &view.headers, &view.body)),
        ("Body before the fix", view.original.as_ref().map(body).unwrap_or_default()),
        ("Attempts", table(attempts)),
        ("Last response", response.unwrap_or_default()),
        ("Changes", table(changes)),
    ];
    let mut text = table(fields.chain(order_key));
    for (title, section) in sections.iter().filter(|(_, section)| !section.is_empty()) {
        text += &format!("\n\n{title}");
        text.extend(printable(section).lines().map(|line| format!("\n  {line}")));
    }
    text
}

fn message(first_line: &str, headers: &[(String, String)], text: &Text) -> String {
    let headers: String =
        headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
    format!("{first_line}\n{headers}\n{}", body(text)).trim_end().into()
}

fn body(text: &Text) -> String {
    let shown = if text.body_base64 { "(not text)" } else { &text.body };
    format!("{shown}{}", if text.body_truncated { "\n(cut short here)" } else { "" })
}
