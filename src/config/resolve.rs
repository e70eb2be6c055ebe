//! From the file as typed to validated settings.

use std::collections::HashMap;
use std::env;
use std::sync::{Arc, LazyLock};

use super::file::{File, StoreLayer};
use super::layer::Layered;
use super::{Config, Place, Ship, Source, Store, upstream};

pub static BUILT_IN: LazyLock<File> = LazyLock::new(|| {
    serde_yaml::from_str(include_str!("defaults.yaml")).expect("defaults.yaml is valid")
});

/// Lays each layer that is present on those before it.
pub fn stack<'a, T: Layered<Typed: 'a>>(
    layers: impl IntoIterator<Item = &'a Option<T::Typed>>,
) -> Option<T::Typed> {
    let mut layers = layers.into_iter().flatten();
    let mut stacked = layers.next()?.clone();
    layers.for_each(|layer| T::overlay(&mut stacked, layer));
    Some(stacked)
}

/// The value of `typed` laid over `built_in`.
pub fn settle<T: Layered>(built_in: &Option<T::Typed>, typed: &Option<T::Typed>) -> T {
    stack::<T>([built_in, typed]).as_ref().map_or_else(T::unset, T::resolve)
}

/// The error starts with the key at fault.
pub fn config(file: &File, source: &Source) -> Result<Config, String> {
    let upstreams = file.upstreams.iter().flatten().map(|(name, typed)| {
        upstream::resolve(&name.0, typed, file.defaults.as_ref(), source)
            .map(Arc::new)
            .map_err(|problem| format!("upstreams.{}.{problem}", name.0))
    });
    let alerts = file.alerts.clone().unwrap_or_default();
    let built_in_rules = BUILT_IN.alerts.as_ref().map_or(&None, |alerts| &alerts.rules);
    let mut config = Config {
        fleet: file.fleet.clone(),
        alerts: alerts.resolve(settle(built_in_rules, &alerts.rules))?,
        listen: source.listen.unwrap_or_else(|| settle(&BUILT_IN.listen, &file.listen)),
        allow_from: file.allow_from.iter().flat_map(|networks| networks.values()).collect(),
        admin: settle(&BUILT_IN.admin, &file.admin),
        store: store(&file.store, source),
        client_timeout: settle(&BUILT_IN.client_timeout, &file.client_timeout),
        shutdown_grace: settle(&BUILT_IN.shutdown_grace, &file.shutdown_grace),
        pipeline: settle(&None, &file.pipeline),
        upstreams: upstreams.collect::<Result<_, _>>()?,
    };
    config.admin.listen = source.admin_listen.unwrap_or(config.admin.listen);
    if config.client_timeout.is_zero() {
        return Err("client_timeout: must be more than zero".into());
    }
    if config.store.ship.is_some() && config.store.key_file.is_none() {
        return Err(
            "store.ship: needs store.key_file, so that what is shipped can be opened once \
                    this disk is gone"
                .into(),
        );
    }
    check_listeners(&config)?;
    Ok(config)
}

impl super::Policy {
    /// The policy where nothing is configured.
    pub fn built_in() -> Self {
        settle(&BUILT_IN.defaults.as_ref().map(|defaults| defaults.policy()), &None)
    }
}

pub fn store(typed: &Option<StoreLayer>, source: &Source) -> Store {
    let mut store: Store = settle(&BUILT_IN.store, typed);
    source.anchor(&mut store.dir);
    // An image sets this to its volume.
    if let Some(dir) = env::var_os("SPILLWAY_STORE_DIR").filter(|dir| !dir.is_empty())
        && typed.as_ref().is_none_or(|typed| typed.dir.is_none())
    {
        store.dir = dir.into();
    }
    if let Some(Ship { to: Place::Folder(folder), .. }) = &mut store.ship {
        source.anchor(folder);
    }
    if let Some(path) = &mut store.key_file {
        source.anchor(path);
    }
    store
}

fn check_listeners(config: &Config) -> Result<(), String> {
    let mut taken = HashMap::from([(config.admin.listen, "admin.listen".to_owned())]);
    for (upstream, address) in config.data_listeners() {
        let key = upstream.map_or("listen".into(), |name| format!("upstreams.{name}.listen"));
        if !address.ip().is_loopback() && config.allow_from.is_empty() {
            return Err(format!(
                "{key}: {address} is not on loopback, so allow_from must say who may use it"
            ));
        }
        if let Some(other) = taken.insert(address, key.clone())
            && address.port() != 0
        {
            return Err(format!("{key}: {address} is also {other}"));
        }
    }
    Ok(())
}
