//! The command line: one file a command, printing only.

mod alerts;
mod check;
mod dlq;
mod exec;
mod output;
mod run;
mod session;
mod signals;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::config::{ConfigError, Source};
use crate::telemetry::{self, LogFormat};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const UNDELIVERED: u8 = 3;
const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 failed, 2 wrong usage or configuration, 3 entries remain undelivered";

/// A proxy that retries, backs off for all workers at once, and keeps what still fails
#[derive(Parser)]
#[command(name = "spillway", version, after_help = EXIT_CODES)]
struct Cli {
    /// The configuration file [default: spillway.yaml]
    #[arg(
        long,
        short,
        global = true,
        env = "SPILLWAY_CONFIG",
        value_name = "FILE",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,
    /// How logs are written to stderr
    #[arg(
        long,
        global = true,
        env = "SPILLWAY_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        help_heading = "Global options"
    )]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "SPILLWAY_LOG_LEVEL",
        default_value = "info",
        help_heading = "Global options"
    )]
    log_level: LevelFilter,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve until stopped
    Run(run::Args),
    /// Serve for as long as a command runs, and exit with its code, or 3 if it left entries open
    Exec(exec::Args),
    /// Validate the configuration
    Check(check::Args),
    /// Show the health of each upstream and of the store
    Status(status::Args),
    /// Look at dead letters, and replay or close them
    #[command(subcommand)]
    Dlq(Box<dlq::Command>),
    /// Try the alert channels
    #[command(subcommand)]
    Alerts(alerts::Command),
    /// Exit with 0 if the proxy is ready, as a container's health check
    Health,
    /// Print a JSON Schema of the configuration, for editors
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command in the process's arguments, and reports its error, if any.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    telemetry::start_logs(cli.log_format, cli.log_level);
    let source = Source { file: cli.config, ..Source::default() };
    let error = match run(cli.command, source) {
        Ok(code) => return code,
        Err(error) => error,
    };
    // The reader of a pipe has seen enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let message = format!("{error:#}");
    match cli.log_format {
        LogFormat::Json => tracing::error!("{message}"),
        LogFormat::Text => eprintln!("spillway: {}", output::printable(&message)),
    }
    if error.is::<ConfigError>() { WRONG_USAGE } else { FAILED }.into()
}

fn run(command: Command, source: Source) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(args, source).await,
            Command::Exec(args) => exec::run(args, source).await,
            Command::Status(args) => status::run(args, &source).await,
            Command::Alerts(command) => alerts::run(command, &source).await,
            Command::Health => status::health(&source).await,
            Command::Schema => print(serde_json::to_vec_pretty(&crate::config::schema())?),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "spillway", &mut script);
                print(script)
            }
            Command::Check(args) => check::run(args, &source),
            Command::Dlq(command) => dlq::run(*command, &source).await,
        }
    });
    // A DNS lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    code
}

fn print(text: Vec<u8>) -> anyhow::Result<ExitCode> {
    std::io::stdout().write_all(&[text.trim_ascii_end(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

#[test]
fn the_arguments_are_consistent() {
    Cli::command().debug_assert();
}
