//! `spillway check`

use std::io::{Write, stdout};
use std::process::ExitCode;

use indexmap::IndexMap;

use super::output::counted;
use crate::config::Source;
use crate::hub::Active;

#[derive(clap::Args)]
pub struct Args {
    /// Show each upstream's effective policy, with variables left unexpanded
    #[arg(long)]
    print: bool,
}

pub fn run(args: Args, source: &Source) -> anyhow::Result<ExitCode> {
    // Starting the upstreams reads their certificates, and calls nothing.
    let Active { config, .. } = Active::new(source.load()?, None)?;
    crate::app::engines::check(&config)?;
    if args.print {
        let upstreams: IndexMap<_, _> =
            config.upstreams.iter().map(|up| (&up.name, &up.effective)).collect();
        let yaml = serde_yaml::to_string(&IndexMap::from([("upstreams", upstreams)]))?;
        write!(stdout(), "{yaml}")?;
    } else {
        let upstreams = counted(config.upstreams.len() as u64, "upstream", "upstreams");
        writeln!(stdout(), "{} is valid: {upstreams}", source.path().display())?;
    }
    Ok(ExitCode::SUCCESS)
}
