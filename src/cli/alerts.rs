//! `spillway alerts`

use std::io::{Write, stdout};
use std::process::ExitCode;

use super::FAILED;
use crate::alerts::{AlertStatus, sample, send};
use crate::config::{ChannelKind, ConfigError, Severity, Source};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a sample alert to each channel
    Test {
        /// Only to this channel
        #[arg(long, value_name = "NAME")]
        channel: Option<String>,
    },
}

pub async fn run(
    Command::Test { channel: only }: Command,
    source: &Source,
) -> anyhow::Result<ExitCode> {
    let config = source.load()?;
    let channels: Vec<_> = config
        .alerts
        .channels
        .iter()
        .filter(|channel| only.as_ref().is_none_or(|name| channel.name == *name))
        .collect();
    if channels.is_empty() {
        let named = only.map(|name| format!(" named `{name}`")).unwrap_or_default();
        return Err(ConfigError(format!("alerts.channels has no channel{named}")).into());
    }
    let mut code = ExitCode::SUCCESS;
    for channel in channels {
        let mildest = channel.severities.iter().flatten().min().copied();
        let mut alert = sample(&config, mildest.unwrap_or(Severity::Info));
        let mut sent = send(channel, &alert).await;
        // An incident would otherwise stay open.
        if let (Ok(()), ChannelKind::PagerDuty(_)) = (&sent, &channel.kind) {
            alert.status = AlertStatus::Resolved;
            sent = send(channel, &alert).await;
        }
        match sent {
            Ok(()) => writeln!(stdout(), "{}: sent", channel.name)?,
            Err(failure) => {
                writeln!(stdout(), "{}: failed: {}", channel.name, failure.error)?;
                code = FAILED.into();
            }
        }
    }
    Ok(code)
}
