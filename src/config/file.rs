//! The shape of the file, as typed.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::collections::{OneOrMany, ScalarOr};
use super::layer::{Layered, section};
use super::policy::{PolicyLayer, with_policy};
use super::preset::Preset;
use super::setting::{FromText, Setting};
use super::{BaseUrl, Secret, Via};

/// Spillway's configuration.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys and values")]
#[schemars(title = "Spillway")]
pub struct File {
    /// The data port, where `/NAME/...` goes to upstream NAME.
    pub listen: Option<Setting<SocketAddr>>,
    /// The networks that may use the data ports, beside loopback.
    pub allow_from: Option<OneOrMany<ipnet::IpNet>>,
    pub admin: Option<AdminLayer>,
    pub store: Option<StoreLayer>,
    /// How long a client may take over a request's head, or stall in its body.
    pub client_timeout: Option<Setting<Duration>>,
    /// How long a stop may take.
    pub shutdown_grace: Option<Setting<Duration>>,
    pub pipeline: Option<PipelineLayer>,
    pub fleet: Option<super::Fleet>,
    pub alerts: Option<super::alerts::AlertsFile>,
    /// Policy for all upstreams.
    pub defaults: Option<DefaultsFile>,
    /// The APIs, by name.
    pub upstreams: Option<IndexMap<Name, UpstreamFile>>,
}

with_policy! {
    /// One API.
    UpstreamFile {
        /// Where requests go. It may have a base path.
        pub url: Setting<BaseUrl>,
        /// A port of its own, for clients that cannot take a path prefix.
        pub listen: Option<Setting<SocketAddr>>,
        /// What is known of this API. By default it is chosen from the host.
        pub preset: Option<Setting<Preset>>,
        /// Added at each send, in place of the client's, and never stored.
        pub headers: Option<HeadersFile>,
        pub tls: Option<TlsLayer>,
        /// An egress proxy, as in http://egress:3128.
        pub via: Option<Setting<Via>>,
        /// The `freshness` alert fires after this long with no success.
        pub freshness: Option<Setting<Duration>>,
        /// What depends on this API, for alerts: text, or names and values such as tables and sla.
        pub impact: Option<ImpactFile>,
        /// Policy for some requests. The first that matches wins.
        pub routes: Option<Vec<RouteFile>>,
    }
}

with_policy! {
    /// Policy for all upstreams.
    DefaultsFile {
        /// Tried after each upstream's own routes and its preset's.
        pub routes: Option<Vec<RouteFile>>,
    }
}

with_policy! {
    /// Policy for the requests that match. With `limit`, `budget` or `breaker`, it has its own.
    RouteFile {
        /// A glob of the path as the client sent it, less /NAME.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub path: Option<Setting<String>>,
        /// All, by default.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub methods: Option<OneOrMany<http::Method>>,
    }
}

pub type ImpactFile = ScalarOr<String, IndexMap<String, OneOrMany<String>>>;
pub type HeadersFile = IndexMap<Setting<http::HeaderName>, ScalarOr<Secret, FromFile>>;

/// A value that is kept in a file, which is read again when it changes.
#[derive(Clone, Deserialize, serde::Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "text, or {file: PATH}")]
pub struct FromFile {
    pub file: Setting<PathBuf>,
}

section! {
    /// The port for health checks, metrics and the API.
    Admin from AdminLayer {
        /// Its address.
        listen: SocketAddr,
        /// Needed for the dashboard and the API. Without one, they answer on loopback only.
        token: Option<Secret>,
    }
}

section! {
    /// Where dead letters are kept.
    Store from StoreLayer {
        /// The folder. A relative path starts at the configuration file.
        dir: PathBuf,
        /// Past this size, closed entries and then reads are erased; then new entries are refused.
        max_size: ByteSize,
        /// How long closed entries are kept.
        keep_closed: Duration,
        /// The key that seals entries. By default one is made in `dir` at the first start.
        key_file: Option<PathBuf>,
        ship: Option<super::Ship>,
    }
}

section! {
    /// Context kept with every dead letter.
    Pipeline from PipelineLayer {
        /// Used where a request has no Spillway-Pipeline header.
        name: Option<String>,
        /// The version of the pipeline's code.
        version: Option<String>,
    }
}

section! {
    /// Certificates, as PEM files.
    Tls from TlsLayer {
        /// Authorities to trust in place of the system's.
        ca_file: Option<PathBuf>,
        /// A client certificate.
        cert_file: Option<PathBuf>,
        /// Its private key.
        key_file: Option<PathBuf>,
    }
}

impl Store {
    /// The start of an error that names the setting.
    pub fn cannot_open(&self) -> String {
        format!("cannot open store.dir {}", self.dir.display())
    }
}

impl Tls {
    /// The system's authorities, and no client certificate.
    pub const SYSTEM: Self = Self { ca_file: None, cert_file: None, key_file: None };
}

/// A name that is safe in a path, a label and a variable's name.
#[derive(Clone, PartialEq, Eq, Hash, JsonSchema)]
#[schemars(inline)]
pub struct Name(pub String);

impl FromText for Name {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_plain) {
            return Ok(Self(text.into()));
        }
        Err("a name starts with a letter or digit, and holds only those and - _ .".into())
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Setting::deserialize(deserializer).map(|name| name.value)
    }
}
