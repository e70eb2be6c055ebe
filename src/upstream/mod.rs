//! Upstreams as they run: their connections, their protections, and the delivery loop.

mod added_headers;
mod admission;
mod caller;
mod circuit;
mod counts;
mod deliver;
mod gate;
mod report;
mod transport;

use std::sync::Arc;

pub use admission::Stop;
pub use caller::{Caller, Departure, Role};
pub use counts::{Counts, Ending, LastFailure, Resend};
pub use deliver::{Delivery, End};
pub use report::KEPT_OF_FAILURE;
pub use transport::{Reply, ReplyBody, Transport, WORKER, WORKERS};

use crate::config::{self, ConfigError, Policy};
use crate::policy::budget::Budget;
use crate::telemetry::rarely;
use added_headers::AddedHeaders;
use circuit::Circuit;
use gate::Gate;
pub use gate::GateStatus;

pub struct Upstream {
    pub settings: Arc<config::Upstream>,
    pub transport: Transport,
    pub headers: AddedHeaders,
    pub counts: Arc<Counts>,
    /// One for each of the settings' routes, then the one for all other requests.
    pub routes: Vec<Route>,
}

/// A policy, and the state that it keeps. Routes share what they do not set.
#[derive(Clone)]
pub struct Route {
    /// Empty for the upstream's own.
    pub name: String,
    pub policy: Policy,
    pub circuit: Arc<Circuit>,
    pub budget: Arc<Budget>,
    pub gate: Gate,
}

impl Route {
    fn new(upstream: &str, name: &str, policy: &Policy) -> Self {
        let circuit = Arc::new(Circuit::new(upstream, name));
        Self {
            name: name.into(),
            policy: policy.clone(),
            circuit,
            budget: Arc::default(),
            gate: Gate::default(),
        }
    }
}

impl Upstream {
    pub fn new(settings: &Arc<config::Upstream>) -> Result<Self, ConfigError> {
        let name = &settings.name;
        let at_key = |problem| ConfigError(format!("upstreams.{name}.{problem}"));
        let base = Route::new(name, "", &settings.policy);
        let routes = settings.routes.iter().map(|route| {
            fn pick<T: Clone>(is_own: bool, own: T, shared: &T) -> T {
                if is_own { own } else { shared.clone() }
            }
            let own = Route::new(name, &route.name, &route.policy);
            let lanes = pick(route.own.lanes, own.gate.lanes, &base.gate.lanes);
            let limits = pick(route.own.limits, own.gate.limits, &base.gate.limits);
            Route {
                circuit: pick(route.own.breaker, own.circuit, &base.circuit),
                budget: pick(route.own.budget, own.budget, &base.budget),
                gate: Gate { lanes, limits },
                ..own
            }
        });
        Ok(Self {
            transport: Transport::new(settings).map_err(at_key)?,
            headers: AddedHeaders::new(&settings.headers).map_err(at_key)?,
            counts: Arc::new(Counts::new(name)),
            routes: routes.chain([base.clone()]).collect(),
            settings: settings.clone(),
        })
    }

    /// The route of requests that match no other.
    pub fn base(&self) -> &Route {
        &self.routes[self.settings.routes.len()]
    }

    pub fn gate_status(&self) -> GateStatus {
        GateStatus::of(self.routes.iter().map(|route| &route.gate))
    }

    /// Closes old connections, forgets idle lanes, and reads rotated credentials.
    pub fn keep_house(&self) {
        self.transport.sweep(&self.settings.policy);
        self.routes.iter().for_each(|route| route.gate.lanes.sweep());
        if let Err(error) = self.headers.refresh() {
            rarely!(warn, upstream = self.name(), error, "keeping the header's last value");
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Changes with each sign that the API is up.
    pub fn last_success(&self) -> u64 {
        self.routes.iter().map(|route| route.circuit.breaker.last_success()).sum()
    }

    pub fn route(&self, method: &http::Method, path: &str) -> &Route {
        let index = self.settings.routes.iter().position(|route| route.matches(method, path));
        index.map_or(self.base(), |index| &self.routes[index])
    }
}
