//! Upstreams as they run: their connections, their protections, and the delivery loop.

mod admission;
mod caller;
mod circuit;
mod counts;
mod deliver;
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
use circuit::Circuit;

pub struct Upstream {
    pub settings: Arc<config::Upstream>,
    pub transport: Transport,
    pub counts: Arc<Counts>,
    pub route: Route,
}

/// A policy, and the state that it keeps.
pub struct Route {
    pub policy: Policy,
    pub circuit: Arc<Circuit>,
    pub budget: Arc<Budget>,
}

impl Upstream {
    pub fn new(settings: &Arc<config::Upstream>) -> Result<Self, ConfigError> {
        let name = &settings.name;
        let transport = Transport::new(settings)
            .map_err(|problem| ConfigError(format!("upstreams.{name}.{problem}")))?;
        let route = Route {
            policy: settings.policy.clone(),
            circuit: Arc::new(Circuit::new(name, "")),
            budget: Arc::default(),
        };
        Ok(Self {
            settings: settings.clone(),
            transport,
            counts: Arc::new(Counts::new(name)),
            route,
        })
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// Changes with each sign that the API is up.
    pub fn last_success(&self) -> u64 {
        self.route.circuit.breaker.last_success()
    }

    pub fn route(&self, _method: &http::Method, _path: &str) -> &Route {
        &self.route
    }
}
