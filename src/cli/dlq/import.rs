//! `spillway dlq import`

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use tokio_util::io::ReaderStream;

use crate::admin::IMPORT_KEY;
use crate::cli::FAILED;
use crate::cli::output::{entries, json_line, printable};
use crate::cli::session::{Needs, Session, json};
use crate::config::Source;
use crate::ledger::Imported;

const PIECE: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// What `dlq export` wrote, or - for stdin
    #[arg(value_name = "FILE")]
    from: String,
    /// The key of the store that it came from, if that is not this store's
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, source: &Source) -> anyhow::Result<ExitCode> {
    let lines = match args.from.as_str() {
        "-" => Body::from_stream(ReaderStream::with_capacity(tokio::io::stdin(), PIECE)),
        path => {
            let file =
                tokio::fs::File::open(path).await.with_context(|| format!("cannot read {path}"))?;
            Body::from_stream(ReaderStream::with_capacity(file, PIECE))
        }
    };
    let mut request = Request::post("/api/dead-letters/import");
    if let Some(path) = &args.key_file {
        let key = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        request = request.header(IMPORT_KEY, BASE64_STANDARD.encode(key));
    }
    let session = Session::open(source, Needs::StoreOnly).await?;
    let result: Imported = json(session.call(request, lines).await?).await?;
    if args.json {
        json_line(&mut stdout(), &result)?;
    } else {
        let Imported { imported, already_here, failed, .. } = result;
        writeln!(
            stdout(),
            "Imported {}; {already_here} already here, {failed} unreadable.",
            entries(imported)
        )?;
    }
    result.errors.iter().for_each(|error| eprintln!("spillway: {}", printable(error)));
    Ok(if result.failed > 0 { FAILED.into() } else { ExitCode::SUCCESS })
}
