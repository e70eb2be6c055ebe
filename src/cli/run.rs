//! `spillway run`

use std::net::SocketAddr;
use std::process::ExitCode;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::app::App;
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

/// SIGTERM and SIGINT, caught from when this is made.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub async fn run(args: Args, source: Source) -> anyhow::Result<ExitCode> {
    let mut signals = StopSignals::catch()?;
    let app = App::start(&args.over(source)).await?;
    signals.next().await;
    app.stop().await;
    Ok(ExitCode::SUCCESS)
}
