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

use tokio::time::Instant;

pub use admission::Stop;
pub use caller::{Caller, Departure, Role};
pub use circuit::BreakerState;
pub use counts::{Check, Counts, Ending, LastFailure, Resend};
pub use deliver::{Delivery, End};
pub use gate::{Gate, GateStatus, SharedHold};
pub use report::KEPT_OF_FAILURE;
pub use transport::{Call, Reply, ReplyBody, Transport, WORKER, WORKERS};

use crate::config::{self, ConfigError, Policy};
use crate::policy::breaker::{Blocked, Outage};
use crate::policy::budget::Budget;
use crate::policy::fail_fast::FailFast;
use crate::telemetry::rarely;
use crate::validate::Checker;
use added_headers::AddedHeaders;
use circuit::Circuit;

/// One API under one configuration. A reload makes a new one, which takes over the state.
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
    checker: Option<Arc<Checker>>,
    fail_fast: Arc<FailFast>,
    /// What it has in place of whatever it does not share. A reload carries these over.
    own: Protections,
}

#[derive(Clone)]
struct Protections {
    circuit: Arc<Circuit>,
    budget: Arc<Budget>,
    gate: Gate,
}

impl Route {
    /// It shares nothing yet, and takes over the state of its namesake among `previous`.
    fn new(upstream: &str, name: &str, policy: &Policy, previous: &[Self]) -> Self {
        let namesake = previous.iter().find(|old| old.name == name);
        let own = match namesake {
            Some(old) => old.own.clone(),
            None => Protections {
                circuit: Arc::new(Circuit::new(upstream, name)),
                budget: Arc::default(),
                gate: Gate::default(),
            },
        };
        Self {
            name: name.into(),
            policy: policy.clone(),
            circuit: own.circuit.clone(),
            budget: own.budget.clone(),
            gate: own.gate.clone(),
            checker: None,
            fail_fast: namesake.map(|old| old.fail_fast.clone()).unwrap_or_default(),
            own,
        }
    }

    /// Takes from `base` each protection that it does not set itself.
    fn sharing(mut self, base: &Self, own: config::Own) -> Self {
        if !own.breaker {
            self.circuit = base.circuit.clone();
        }
        if !own.budget {
            self.budget = base.budget.clone();
        }
        if !own.lanes {
            self.gate.lanes = base.gate.lanes.clone();
        }
        if !own.limits {
            self.gate.limits = base.gate.limits.clone();
        }
        self
    }

    pub fn outage(&self) -> Option<Outage> {
        self.circuit.breaker.outage(&self.policy.breaker)
    }

    /// How its breaker stands in the way of a call now, if it does.
    pub fn blocked(&self, now: Instant) -> Option<Blocked> {
        self.circuit.breaker.blocked(&self.policy.breaker, now.into_std())
    }

    pub fn breaker_state(&self) -> BreakerState {
        match self.outage() {
            None => BreakerState::Closed,
            Some(outage) if outage.next_probe.is_none() => BreakerState::Probing,
            Some(_) => BreakerState::Open,
        }
    }
}

impl Upstream {
    /// With `previous`, this is a reload: counts are kept, and so is what is known of an
    /// unchanged URL.
    pub fn new(
        settings: &Arc<config::Upstream>,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let name = &settings.name;
        let at_key = |problem| ConfigError(format!("upstreams.{name}.{problem}"));
        let same_api = previous.filter(|previous| previous.settings.url == settings.url);
        let old_routes = same_api.map_or(&[][..], |old| &old.routes);
        let base = Route::new(name, "", &settings.policy, old_routes);
        let mut routes = Vec::new();
        for route in &settings.routes {
            let alone = Route::new(name, &route.name, &route.policy, old_routes);
            routes.push(alone.sharing(&base, route.own));
        }
        routes.push(base);
        Ok(Self {
            transport: Transport::new(&settings.url, &settings.tls, settings.via.as_ref())
                .map_err(at_key)?,
            headers: AddedHeaders::new(&settings.headers).map_err(at_key)?,
            counts: previous.map_or_else(|| Arc::new(Counts::new(name)), |old| old.counts.clone()),
            routes: with_checkers(routes, settings).map_err(at_key)?,
            settings: settings.clone(),
        })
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
        for (route, own) in self.routes_with_what_they_own() {
            if own.lanes {
                route.gate.lanes.sweep();
            }
        }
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

    /// The first route that matches, or else the upstream's own.
    pub fn route(&self, method: &http::Method, path: &str) -> &Route {
        let index = self.settings.routes.iter().position(|route| route.matches(method, path));
        &self.routes[index.unwrap_or(self.settings.routes.len())]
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
