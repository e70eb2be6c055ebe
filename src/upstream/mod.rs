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
mod vetting;

use std::sync::Arc;

pub use admission::Stop;
pub use caller::{Caller, Departure, Role};
pub use counts::{Check, Counts, Ending, LastFailure, Resend};
pub use deliver::{Delivery, End};
pub use report::KEPT_OF_FAILURE;
pub use transport::{Call, Reply, ReplyBody, Transport, WORKER, WORKERS};

use crate::config::{self, ConfigError, Policy};
use crate::policy::budget::Budget;
use crate::policy::fail_fast::FailFast;
use crate::telemetry::rarely;
use crate::validate::Checker;
use added_headers::AddedHeaders;
pub use circuit::BreakerState;
use circuit::Circuit;
pub use gate::{Gate, GateStatus, SharedHold};

pub struct Upstream {
    pub settings: Arc<config::Upstream>,
    pub transport: Transport,
    pub headers: AddedHeaders,
    pub counts: Arc<Counts>,
    /// One for each of the settings' routes, then the one for all other requests.
    pub routes: Vec<Route>,
    /// The same, as each would be if it shared nothing: what a reload carries over.
    own_states: Vec<Route>,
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
    checker: Option<Arc<Checker>>,
    fail_fast: Arc<FailFast>,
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
            checker: None,
            fail_fast: Arc::default(),
        }
    }

    pub fn breaker_state(&self) -> BreakerState {
        match self.circuit.breaker.outage(&self.policy.breaker) {
            None => BreakerState::Closed,
            Some(outage) if outage.next_probe.is_none() => BreakerState::Probing,
            Some(_) => BreakerState::Open,
        }
    }
}

impl Upstream {
    /// With `previous`, this is a reload: counts are kept, and so is what is known of an unchanged URL.
    pub fn new(
        settings: &Arc<config::Upstream>,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let name = &settings.name;
        let at_key = |problem| ConfigError(format!("upstreams.{name}.{problem}"));
        let same_api = previous.filter(|previous| previous.settings.url == settings.url);
        let carried = |route_name: &str, policy: &Policy| {
            let old =
                same_api.and_then(|old| old.own_states.iter().find(|old| old.name == route_name));
            old.map_or_else(
                || Route::new(name, route_name, policy),
                |old| Route { policy: policy.clone(), ..old.clone() },
            )
        };
        let base = carried("", &settings.policy);
        let own_states: Vec<_> = settings
            .routes
            .iter()
            .map(|route| carried(&route.name, &route.policy))
            .chain([base.clone()])
            .collect();
        let routes = settings.routes.iter().zip(own_states.clone()).map(|(route, own)| {
            fn pick<T: Clone>(is_own: bool, own: T, shared: &T) -> T {
                if is_own { own } else { shared.clone() }
            }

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
            transport: Transport::new(&settings.url, &settings.tls, settings.via.as_ref())
                .map_err(at_key)?,
            headers: AddedHeaders::new(&settings.headers).map_err(at_key)?,
            counts: previous.map_or_else(|| Arc::new(Counts::new(name)), |old| old.counts.clone()),
            routes: with_checkers(routes.chain([base.clone()]).collect(), settings)
                .map_err(at_key)?,
            own_states,
            settings: settings.clone(),
        })
    }

    /// The route of requests that match no other.
    pub fn base(&self) -> &Route {
        &self.routes[self.settings.routes.len()]
    }

    /// Each route, with the protections that are its own and not the upstream's.
    pub fn routes_with_what_they_own(&self) -> impl Iterator<Item = (&Route, config::Own)> {
        let all = config::Own { breaker: true, budget: true, lanes: true, limits: true };
        self.routes.iter().zip(self.settings.routes.iter().map(|route| route.own).chain([all]))
    }

    pub fn gate_status(&self) -> GateStatus {
        GateStatus::of(self.routes.iter().map(|route| &route.gate))
    }

    /// Closes old connections, forgets idle lanes, and reads rotated credentials.
    pub fn keep_house(&self) {
        self.transport.sweep(&self.settings.policy);
        let with_own_lanes = self.routes_with_what_they_own().filter(|(_, own)| own.lanes);
        with_own_lanes.for_each(|(route, _)| route.gate.lanes.sweep());
        if let Err(error) = self.headers.refresh() {
            rarely!(warn, upstream = self.name(), error, "keeping the header's last value");
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Some number if the API's latest word was a success, and a new one with each.
    pub fn proof_of_health(&self) -> Option<u64> {
        self.routes
            .iter()
            .filter_map(|route| route.circuit.breaker.proof_of_health())
            .reduce(|a, b| a + b)
    }

    pub fn route(&self, method: &http::Method, path: &str) -> &Route {
        let index = self.settings.routes.iter().position(|route| route.matches(method, path));
        index.map_or(self.base(), |index| &self.routes[index])
    }
}

/// Compiles each route's data checks, once for the routes that have the same ones.
fn with_checkers(
    mut routes: Vec<Route>,
    settings: &config::Upstream,
) -> Result<Vec<Route>, String> {
    for index in 0..routes.len() {
        let Some(validate) = &routes[index].policy.validate else { continue };
        let same =
            routes[..index].iter().find(|other| other.policy.validate.as_ref() == Some(validate));
        routes[index].checker = match same {
            Some(other) => other.checker.clone(),
            None => Checker::new(validate, &settings.dir)?.map(Arc::new),
        };
    }
    Ok(routes)
}
