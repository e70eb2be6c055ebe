//! What the data port, the admin port and replay share.

use std::sync::Arc;

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use tokio_util::task::TaskTracker;

use crate::config::{Config, ConfigError};
use crate::ledger::Ledger;
use crate::shutdown::Shutdown;
use crate::upstream::Upstream;

pub struct Hub {
    pub active: ArcSwap<Active>,
    pub ledger: Arc<Ledger>,
    pub shutdown: Shutdown,
    /// Work that must end before the process does: connections, and requests and resends under way.
    pub tasks: TaskTracker,
}

/// A configuration in force. A request keeps the one that it arrived under.
pub struct Active {
    pub config: Config,
    pub upstreams: IndexMap<String, Upstream>,
}

impl Active {
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let start =
            |settings| Upstream::new(settings).map(|upstream| (upstream.name().into(), upstream));
        Ok(Self {
            upstreams: config.upstreams.iter().map(start).collect::<Result<_, _>>()?,
            config,
        })
    }
}

impl Hub {
    pub fn new(active: Active, ledger: Arc<Ledger>) -> Arc<Self> {
        let active = ArcSwap::from_pointee(active);
        Arc::new(Self { active, ledger, shutdown: Shutdown::default(), tasks: TaskTracker::new() })
    }
}
