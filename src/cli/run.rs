//! `spillway run`

use std::net::SocketAddr;
use std::process::ExitCode;

use super::signals::{STOP, Signals};
use crate::app::{App, Mode};
use crate::config::{FromText, Source};

#[derive(clap::Args)]
pub struct Args {
    /// An API to forward /NAME/... to; repeatable, and needs no file
    #[arg(long, value_name = "NAME=URL", value_parser = name_and_url)]
    upstream: Vec<(String, String)>,
    /// The data port, in place of `listen`
    #[arg(long, value_name = "ADDRESS", value_parser = SocketAddr::from_text)]
    listen: Option<SocketAddr>,
    /// The admin port, in place of `admin.listen`
    #[arg(long, value_name = "ADDRESS", value_parser = SocketAddr::from_text)]
    admin_listen: Option<SocketAddr>,
}

fn name_and_url(text: &str) -> Result<(String, String), &'static str> {
    let (name, url) =
        text.split_once('=').ok_or("expected NAME=URL, as in api=https://api.example.com")?;
    Ok((name.into(), url.into()))
}

impl Args {
    pub fn over(self, source: Source) -> Source {
        Source {
            upstreams: self.upstream,
            listen: self.listen,
            admin_listen: self.admin_listen,
            ..source
        }
    }
}

pub async fn run(args: Args, source: Source) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::catch(&STOP)?;
    let mut app = App::start(args.over(source), Mode::Service).await?;
    signals.next().await;
    app.drain(async { _ = signals.next().await }).await;
    app.finish(None).await;
    Ok(ExitCode::SUCCESS)
}
