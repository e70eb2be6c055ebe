//! `spillway dlq import`

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use crate::admin::IMPORT_KEY;
use crate::cli::FAILED;
use crate::cli::output::{entries, json_line, printable};
use crate::cli::session::{Needs, Session, json};
use crate::config::{ConfigError, FromText, Place, Source};
use crate::ledger::Imported;

const PIECE: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// A file that `dlq export` wrote, - for stdin, or the URL or folder that entries were shipped
    /// to
    #[arg(value_name = "FROM")]
    from: String,
    /// The key of the store that it came from, if that is not this store's
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, source: &Source) -> anyhow::Result<ExitCode> {
    let key = args.key_file.as_deref().map(encoded_key).transpose()?;
    let place = Place::from_text(&args.from).map_err(ConfigError)?;
    let result = Session::during(source, Needs::StoreOnly, async |session| {
        let import = async |lines: Body| {
            let mut request = Request::post("/api/dead-letters/import");
            if let Some(key) = &key {
                request = request.header(IMPORT_KEY, key);
            }
            json::<Imported>(session.call(request, lines).await?).await
        };
        match &place {
            _ if args.from == "-" => import(streamed(tokio::io::stdin())).await,
            Place::Folder(path) if !path.is_dir() => {
                let file = tokio::fs::File::open(path).await.with_context(|| cannot_read(path))?;
                import(streamed(file)).await
            }
            place => {
                gather(place, import).await.with_context(|| format!("cannot import {}", args.from))
            }
        }
    })
    .await?;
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
    for error in &result.errors {
        eprintln!("spillway: {}", printable(error));
    }
    Ok(if result.failed > 0 { FAILED.into() } else { ExitCode::SUCCESS })
}

fn encoded_key(path: &Path) -> anyhow::Result<String> {
    Ok(BASE64_STANDARD.encode(std::fs::read(path).with_context(|| cannot_read(path))?))
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn streamed(reader: impl AsyncRead + Send + 'static) -> Body {
    Body::from_stream(ReaderStream::with_capacity(reader, PIECE))
}

/// Imports every shipped file under `place`.
#[cfg(feature = "ship")]
async fn gather(
    place: &Place,
    import: impl AsyncFn(Body) -> anyhow::Result<Imported>,
) -> anyhow::Result<Imported> {
    let (bucket, mut total) = (crate::ship::Bucket::open(place)?, Imported::default());
    for file in bucket.files().await? {
        total.add(file.as_ref(), import(Body::from_stream(bucket.read(&file).await?)).await?);
    }
    Ok(total)
}

#[cfg(not(feature = "ship"))]
async fn gather(
    _: &Place,
    _: impl AsyncFn(Body) -> anyhow::Result<Imported>,
) -> anyhow::Result<Imported> {
    anyhow::bail!("this build lacks the `ship` feature")
}
