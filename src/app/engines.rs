//! Starting the parts that a build may lack. With neither configured, nothing is started.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, ConfigError};
use crate::hub::Hub;

/// Checks their settings, and connects to nothing.
pub fn check(config: &Config) -> Result<(), ConfigError> {
    let lacks = |key: &str, feature: &str| {
        Err(ConfigError(format!("{key}: this build lacks the `{feature}` feature")))
    };
    match (&config.fleet, &config.store.ship) {
        (Some(_), _) if cfg!(not(feature = "fleet")) => return lacks("fleet", "fleet"),
        (_, Some(_)) if cfg!(not(feature = "ship")) => return lacks("store.ship", "ship"),
        _ => {}
    }
    #[cfg(feature = "fleet")]
    config.fleet.as_ref().map(crate::fleet::client).transpose()?;
    #[cfg(feature = "ship")]
    config.store.ship.as_ref().map(crate::ship::bucket).transpose()?;
    Ok(())
}

/// Each runs until `stop`, and then finishes its work.
pub fn start(
    hub: &Arc<Hub>,
    stop: &CancellationToken,
) -> Result<Vec<BoxFuture<'static, ()>>, ConfigError> {
    let (config, mut engines) = (&hub.active.load().config, Vec::<BoxFuture<_>>::new());
    #[cfg(feature = "fleet")]
    if let Some(settings) = &config.fleet {
        engines.push(Box::pin(crate::fleet::Fleet::new(hub.clone(), settings)?.run(stop.clone())));
    }
    #[cfg(feature = "ship")]
    if let Some(settings) = &config.store.ship {
        engines.push(Box::pin(
            crate::ship::Shipper::new(hub.ledger.clone(), settings)?.run(stop.clone()),
        ));
    }
    Ok(engines)
}
