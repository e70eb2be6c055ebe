//! Reloading the configuration: all or nothing.

use std::sync::Arc;
use std::time::Duration;

use metrics::{counter, gauge};
use tokio::signal::unix::Signal;

use crate::config::{Config, ConfigError, Source};
use crate::hub::{Active, Hub};

/// The file is read, not watched, which also follows a ConfigMap's swap of symlinks.
const POLL: Duration = Duration::from_millis(200);

pub fn contents(source: &Source) -> Option<Vec<u8>> {
    std::fs::read(source.path()).ok()
}

/// `loaded` is what the file held when the settings in force were read.
pub async fn watch(
    hub: Arc<Hub>,
    source: Source,
    mut loaded: Option<Vec<u8>>,
    mut hangups: Option<Signal>,
) {
    gauge!("spillway_config_last_reload_successful").set(1);
    let mut last_seen = loaded.clone();
    loop {
        let asked = tokio::select! {
            Some(()) = async { hangups.as_mut()?.recv().await } => true,
            () = tokio::time::sleep(POLL) => false,
        };
        let seen = contents(&source);
        // A file that is still being written may be valid and yet not be what is meant.
        if asked || (seen != loaded && seen == last_seen) {
            loaded.clone_from(&seen);
            report(&hub, reload(&hub, &source));
        }
        last_seen = seen;
    }
}

fn reload(hub: &Hub, source: &Source) -> Result<(), ConfigError> {
    let (config, current) = (source.load()?, hub.active.load_full());
    if let Some(key) = needs_restart(&current.config, &config) {
        return Err(ConfigError(format!("{key} has changed, which needs a restart")));
    }
    hub.active.store(Arc::new(Active::new(config, Some(&current))?));
    hub.ledger.scheduled.notify_one();
    Ok(())
}

fn needs_restart(old: &Config, new: &Config) -> Option<&'static str> {
    let own_ports = |config: &Config| {
        let ports = config
            .data_listeners()
            .filter_map(|(owner, address)| Some((owner?.to_owned(), address)));
        ports.collect::<std::collections::BTreeSet<_>>()
    };
    let changes = [
        ("listen", old.listen != new.listen),
        ("admin.listen", old.admin.listen != new.admin.listen),
        ("an upstream's listen", own_ports(old) != own_ports(new)),
        ("store", old.store != new.store),
        ("fleet", old.fleet != new.fleet),
    ];
    changes.into_iter().find_map(|(key, has_changed)| has_changed.then_some(key))
}

fn report(hub: &Hub, result: Result<(), ConfigError>) {
    match &result {
        Ok(()) => tracing::info!("reloaded the configuration"),
        Err(error) => {
            tracing::error!(%error, "cannot reload the configuration; the old settings stay")
        }
    }
    gauge!("spillway_config_last_reload_successful").set(u8::from(result.is_ok()));
    let verdict = if result.is_ok() { "applied" } else { "refused" };
    counter!("spillway_config_reloads_total", "result" => verdict).increment(1);
    *hub.reload_error.lock() = result.err().map(|error| error.0);
}
