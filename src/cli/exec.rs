//! `spillway exec`

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use super::signals::{STOP, Signals};
use super::{FAILED, UNDELIVERED};
use crate::alerts::RunEnd;
use crate::app::{App, Mode};
use crate::config::Source;
use crate::hub::Active;
use crate::terms::State;
use crate::upstream::{Counts, Ending};

const PASSED_ON: [Signal; 6] =
    [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    proxy: super::run::Args,
    /// The command, which gets SPILLWAY_<NAME>_URL for each upstream
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run(args: Args, source: Source) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::catch(&PASSED_ON)?;
    let mut app = App::start(args.proxy.over(source), Mode::Job).await?;
    let ended = supervise(&app, &args.command, &mut signals).await;
    let mut impatience = Signals::catch(&STOP)?;
    app.drain(async { _ = impatience.next().await }).await;
    let hub = app.hub.clone();
    let left_open = hub.ledger.count_since(hub.started_at, &State::OPEN).await;
    let shipped = hub.ledger.count_since(hub.started_at, &[State::Shipped]).await.unwrap_or(0);
    let active = hub.active.load_full();
    let code = ended.as_ref().map_or(FAILED, shell_code);
    app.finish(Some(RunEnd { code, left_open: left_open.clone().unwrap_or(0) })).await;
    ended?;
    let left_open = left_open?;
    log_summary(&active, code, left_open, shipped);
    Ok(if code == 0 && left_open > 0 { UNDELIVERED } else { code }.into())
}

/// The exit code as a shell reports it.
fn shell_code(status: &ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(FAILED, |code| code as u8)
}

fn log_summary(active: &Active, command_code: u8, left_open: u64, shipped: u64) {
    let sum = |count: fn(&Counts) -> u64| {
        active.upstreams.values().map(|upstream| count(&upstream.counts)).sum::<u64>()
    };
    let verdict = match (left_open, shipped) {
        (0, 0) => "the run ended",
        (0, _) => "the run's undelivered entries were all shipped; see `spillway dlq import`",
        _ => "the run left entries open; see `spillway dlq list`",
    };
    tracing::info!(
        command_code,
        requests = sum(|counts| counts.requests.total()),
        succeeded = sum(|counts| counts.requests.get(Ending::Success)),
        retries = sum(|counts| counts.retries.total()),
        gave_up = sum(|counts| counts.give_ups.total()),
        left_open,
        shipped,
        "{verdict}"
    );
}

/// Runs the command to its end, and passes signals on to it.
async fn supervise(
    app: &App,
    command: &[OsString],
    signals: &mut Signals,
) -> anyhow::Result<ExitStatus> {
    let variable =
        |name: &str| format!("SPILLWAY_{}_URL", name.to_uppercase().replace(['-', '.'], "_"));
    let urls = app.urls.iter().map(|(name, url)| (variable(name), url));
    let child = Command::new(&command[0]).args(&command[1..]).envs(urls).spawn();
    let mut child = child.with_context(|| format!("cannot start {}", command[0].display()))?;
    // A terminal sends these to the command as well, and a second one would cut its clean-up short.
    let from_terminal =
        |signal| [Signal::INT, Signal::QUIT].contains(&signal) && std::io::stdin().is_terminal();
    loop {
        let signal = tokio::select! {
            status = child.wait() => return Ok(status?),
            signal = signals.next() => signal,
        };
        if !from_terminal(signal)
            && let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            let _ = kill_process(pid, signal);
        }
    }
}
