//! What the data port, the admin port and replay share.

use std::sync::Arc;

use arc_swap::ArcSwap;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::config::{self, Config, ConfigError};
use crate::ledger::Ledger;
use crate::shutdown::Shutdown;
use crate::stamp::Stamp;
use crate::upstream::Upstream;

pub struct Hub {
    pub active: ArcSwap<Active>,
    pub ledger: Arc<Ledger>,
    pub started_at: Stamp,
    /// Why the file on disk is not in force, if it is not.
    pub reload_error: Mutex<Option<String>>,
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
    /// Upstreams that were in `previous` keep their state.
    pub fn new(config: Config, previous: Option<&Self>) -> Result<Self, ConfigError> {
        let start = |settings: &Arc<config::Upstream>| {
            let previous = previous.and_then(|previous| previous.upstreams.get(&settings.name));
            Ok((settings.name.clone(), Upstream::new(settings, previous)?))
        };
        Ok(Self {
            upstreams: config.upstreams.iter().map(start).collect::<Result<_, _>>()?,
            config,
        })
    }
}

impl Hub {
    pub fn new(active: Active, ledger: Arc<Ledger>) -> Arc<Self> {
        let active = ArcSwap::from_pointee(active);
        Arc::new(Self {
            active,
            ledger,
            started_at: Stamp::now(),
            reload_error: Mutex::default(),
            shutdown: Shutdown::default(),
            tasks: TaskTracker::new(),
        })
    }
}
