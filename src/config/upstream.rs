//! One upstream's settings, from its layers.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, Method};
use serde::Serialize;
use wildmatch::WildMatch;

use super::collections::ScalarOr;
use super::file::{DefaultsFile, HeadersFile, ImpactFile, RouteFile, UpstreamFile};
use super::layer::Layered;
use super::policy::PolicyLayer;
use super::preset::{Preset, PresetFile};
use super::resolve::{BUILT_IN, settle, stack};
use super::setting::Setting;
use super::{BaseUrl, Policy, Secret, Source, Tls, Via};

/// Headers that belong to a connection or to a body.
const UNSETTABLE: [&str; 6] =
    ["host", "connection", "content-length", "transfer-encoding", "te", "upgrade"];

pub struct Upstream {
    pub name: String,
    pub url: BaseUrl,
    pub listen: Option<SocketAddr>,
    pub tls: Tls,
    pub via: Option<Via>,
    pub headers: Vec<(HeaderName, HeaderSource)>,
    /// Where its relative paths start.
    pub dir: PathBuf,
    pub freshness: Option<Duration>,
    pub impact: Option<String>,
    pub policy: Policy,
    /// In the order in which they are tried.
    pub routes: Vec<Route>,
    pub effective: Effective,
}

#[derive(Clone)]
pub enum HeaderSource {
    Value { text: Secret, has_variable: bool },
    File(PathBuf),
}

pub struct Route {
    /// Its methods and path, as a label.
    pub name: String,
    path: WildMatch,
    /// What goes before a request's path: a preset knows paths as the API has them.
    prefix: String,
    methods: Vec<Method>,
    pub policy: Policy,
    pub own: Own,
}

/// The protections that a route sets, and so does not share with its upstream.
#[derive(Clone, Copy)]
pub struct Own {
    pub breaker: bool,
    pub budget: bool,
    /// Holds and pacing: it sets anything under `limit`.
    pub lanes: bool,
    /// It sets `limit.rate` or `limit.concurrency`.
    pub limits: bool,
}

impl Route {
    pub fn matches(&self, method: &Method, path: &str) -> bool {
        (self.methods.is_empty() || self.methods.contains(method))
            && match (self.prefix.as_str(), path) {
                ("", "") => self.path.matches("/"),
                ("", path) => self.path.matches(path),
                (prefix, path) => self.path.matches(&[prefix, path].concat()),
            }
    }
}

/// An upstream's layers as one, for printing: variables are not expanded.
#[derive(Serialize)]
pub struct Effective {
    url: Setting<BaseUrl>,
    preset: Preset,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<HeadersFile>,
    #[serde(flatten)]
    policy: PolicyLayer,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    routes: Vec<RouteFile>,
}

/// The error starts with the key at fault.
pub(super) fn resolve(
    name: &str,
    typed: &UpstreamFile,
    defaults: Option<&DefaultsFile>,
    source: &Source,
) -> Result<Upstream, String> {
    let url = typed.url.value.clone();
    let preset =
        typed.preset.as_ref().map_or_else(|| Preset::for_host(url.host()), |preset| preset.value);
    let built_in = BUILT_IN.defaults.as_ref().map(DefaultsFile::policy);
    let of_defaults = defaults.map(DefaultsFile::policy);
    let of_preset = preset.file().map(PresetFile::policy);
    let of_upstream = Some(typed.policy());
    let layer =
        stack::<Policy>([&built_in, &of_defaults, &of_preset, &of_upstream]).unwrap_or_default();
    let policy = Policy::resolve(&layer);
    policy.check()?;

    // In the order in which they are tried, each with whether it is the preset's.
    let route_lists = [
        (typed.routes.as_ref(), false),
        (preset.file().and_then(|file| file.routes.as_ref()), true),
        (defaults.and_then(|file| file.routes.as_ref()), false),
    ];
    let (mut routes, mut typed_routes) = (Vec::new(), Vec::new());
    for (listed, is_preset) in route_lists {
        for (index, typed_route) in listed.into_iter().flatten().enumerate() {
            let of_route = Some(typed_route.policy());
            // What the user says of the upstream outranks a preset's route.
            let (layers, prefix) = if is_preset {
                ([&built_in, &of_defaults, &of_preset, &of_route, &of_upstream], url.base_path())
            } else {
                ([&built_in, &of_defaults, &of_preset, &of_upstream, &of_route], "")
            };
            let policy = Policy::resolve(&stack::<Policy>(layers).unwrap_or_default());
            let at_key = |problem| format!("routes[{index}].{problem}");
            routes.push(route(typed_route, prefix, policy).map_err(at_key)?);
            typed_routes.push(typed_route.clone());
        }
    }
    Ok(Upstream {
        name: name.into(),
        url,
        listen: settle(&None, &typed.listen),
        tls: tls(typed, source)?,
        via: settle(&None, &typed.via),
        headers: headers(typed, source)?,
        dir: source.dir().into(),
        freshness: settle(&None, &typed.freshness),
        impact: typed.impact.as_ref().map(impact),
        policy,
        routes,
        effective: Effective {
            url: typed.url.clone(),
            preset,
            headers: typed.headers.clone(),
            policy: layer,
            routes: typed_routes,
        },
    })
}

/// As one line, such as `tables: orders, refunds; sla: 6am`.
fn impact(typed: &ImpactFile) -> String {
    match typed {
        ScalarOr::Scalar(text) => text.value.clone(),
        ScalarOr::Long(parts) => {
            let parts = parts.iter().map(|(name, values)| {
                format!("{name}: {}", values.values().collect::<Vec<_>>().join(", "))
            });
            parts.collect::<Vec<_>>().join("; ")
        }
    }
}

fn route(typed: &RouteFile, prefix: &str, policy: Policy) -> Result<Route, String> {
    policy.check()?;
    let path = typed.path.as_ref().map_or("*", |path| &path.value);
    if !path.starts_with(['/', '*']) {
        return Err("path: starts with /, as in /v1/search*".into());
    }
    let methods: Vec<Method> = typed.methods.iter().flat_map(ScalarOr::values).collect();
    let own = Own {
        breaker: typed.breaker.is_some(),
        budget: typed.budget.is_some(),
        lanes: typed.limit.is_some(),
        limits: typed
            .limit
            .as_ref()
            .is_some_and(|limit| limit.rate.is_some() || limit.concurrency.is_some()),
    };
    let name = methods.iter().map(Method::as_str).chain([path]).collect::<Vec<_>>().join(" ");
    Ok(Route { name, path: WildMatch::new(path), prefix: prefix.into(), methods, policy, own })
}

fn headers(
    typed: &UpstreamFile,
    source: &Source,
) -> Result<Vec<(HeaderName, HeaderSource)>, String> {
    let mut headers: Vec<(HeaderName, _)> = Vec::new();
    for (Setting { value: name, .. }, value) in typed.headers.iter().flatten() {
        if UNSETTABLE.contains(&name.as_str()) {
            return Err(format!("headers: {name} cannot be set"));
        }
        if headers.iter().any(|(earlier, _)| earlier == name) {
            return Err(format!("headers: repeated key `{name}`"));
        }
        let value = match value {
            ScalarOr::Scalar(text) => {
                HeaderSource::Value { text: text.value.clone(), has_variable: text.has_variable() }
            }
            ScalarOr::Long(from) => {
                let mut path = from.file.value.clone();
                source.anchor(&mut path);
                HeaderSource::File(path)
            }
        };
        headers.push((name.clone(), value));
    }
    Ok(headers)
}

fn tls(typed: &UpstreamFile, source: &Source) -> Result<Tls, String> {
    let mut tls: Tls = settle(&None, &typed.tls);
    if tls != Tls::SYSTEM && !typed.url.value.is_tls() {
        return Err("tls: has no effect, because `url` is not https://".into());
    }
    if tls.cert_file.is_some() != tls.key_file.is_some() {
        return Err("tls: a client certificate needs both cert_file and key_file".into());
    }
    let paths = [&mut tls.ca_file, &mut tls.cert_file, &mut tls.key_file];
    paths.into_iter().flatten().for_each(|path| source.anchor(path));
    Ok(tls)
}
