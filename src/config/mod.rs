//! The configuration: the file as typed, then validated settings.

mod alerts;
mod base_url;
mod collections;
mod engines;
mod file;
mod layer;
mod policy;
mod preset;
mod rate;
mod resolve;
mod rules;
mod setting;
mod source;
mod upstream;
mod validate;
mod values;
mod via;
mod yaml;

use std::iter;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use alerts::{AlertRule, AlertRules, Channel, ChannelKind, Severity};
pub use base_url::BaseUrl;
pub use engines::{Fleet, Place, Ship};
pub use file::{Admin, Pipeline, Store, Tls};
pub use policy::{
    Breaker, Budget, DeadLetter, Idempotent, Jitter, Limit, Policy, Respond, Retry, Timeouts,
};
pub use rate::Rate;
pub use rules::{Pointer, Rule, Rules, Then};
pub use setting::{FromText, Text};
pub use source::Source;
pub use upstream::{HeaderSource, Own, Upstream};
pub use validate::{Edit, FailFast, FixStep, Fixes, Schema, Validate};
pub(crate) use values::choices;
pub use values::{Secret, Share};
pub use via::Via;

/// A mistake in the configuration, or in how a command was called. It exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

pub struct Config {
    pub listen: SocketAddr,
    pub allow_from: Vec<ipnet::IpNet>,
    pub admin: Admin,
    pub store: Store,
    pub client_timeout: Duration,
    pub shutdown_grace: Duration,
    pub pipeline: Pipeline,
    pub fleet: Option<Fleet>,
    pub alerts: alerts::Alerts,
    pub upstreams: Vec<Arc<Upstream>>,
}

/// A JSON Schema of the file, made from its types.
pub fn schema() -> schemars::Schema {
    schemars::generate::SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<file::File>()
}

impl Config {
    /// Each data port, with the upstream that owns it, if one does.
    pub fn data_listeners(&self) -> impl Iterator<Item = (Option<&str>, SocketAddr)> {
        let own = self.upstreams.iter().filter_map(|up| Some((Some(up.name.as_str()), up.listen?)));
        iter::once((None, self.listen)).chain(own)
    }
}

#[cfg(test)]
impl Policy {
    /// The built-in policy with `yaml` laid over it.
    pub fn with(yaml: &str) -> Self {
        let text = format!("{{defaults: {{{yaml}}}, upstreams: {{api: {{url: 'http://api'}}}}}}");
        let file = serde_yaml::from_str(&text).unwrap();
        resolve::config(&file, &Source::default()).unwrap().upstreams[0].policy.clone()
    }
}
