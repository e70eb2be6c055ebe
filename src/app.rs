//! Wiring: starting the proxy, and stopping it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use metrics_exporter_prometheus::PrometheusHandle;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{Instant, timeout_at};

use crate::config::Source;
use crate::hub::{Active, Hub};
use crate::ledger::Ledger;
use crate::proxy::Workers;
use crate::upstream::Upstream;
use crate::{admin, replay, telemetry};

const BACKLOG: u32 = 4096;
/// Often enough that latency samples, which wait in memory until then, stay few.
const HOUSEKEEPING: Duration = Duration::from_millis(250);
/// The end of `shutdown_grace` is kept for storing the calls that have to be cut.
const STORING_TIME: Duration = Duration::from_secs(2);

pub struct App {
    pub hub: Arc<Hub>,
}

impl App {
    /// Returns once every port is listening.
    pub async fn start(source: &Source) -> anyhow::Result<Self> {
        let config = source.load()?;
        let recorder = telemetry::start_metrics()?;
        raise_file_limit();
        let active = Active::new(config)?;
        let config = &active.config;
        let ledger = Ledger::open(&config.store).await;
        let ledger = ledger
            .with_context(|| format!("cannot open store.dir {}", config.store.dir.display()))?;
        let data = config
            .data_listeners()
            .map(|(owner, address)| Ok((listen(address)?, owner.map(Arc::<str>::from))));
        let data = data.collect::<anyhow::Result<Vec<_>>>()?;
        let admin = listen(config.admin.listen)?;
        ledger.store.announce(admin.local_addr()?)?;

        let hub = Hub::new(active, ledger);
        let workers = Workers::start(&hub)?;
        for (listener, owner) in data {
            let name = owner.as_ref().map_or("data".into(), |name| format!("upstream:{name}"));
            tracing::info!(listener = name, address = %listener.local_addr()?, "listening");
            hub.tasks.spawn(workers.clone().accept(listener, owner));
        }
        tracing::info!(listener = "admin", address = %admin.local_addr()?, "listening");
        tokio::spawn(admin::serve(admin, hub.clone(), recorder.clone()));
        tokio::spawn(hub.ledger.clone().keep_up());
        hub.tasks.spawn(replay::redeliver(hub.clone(), hub.shutdown.clone()));
        tokio::spawn(keep_house(hub.clone(), recorder));
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            upstreams = hub.active.load().upstreams.len(),
            "ready"
        );
        Ok(Self { hub })
    }

    /// Drains, cuts what is left near the end of the grace, and returns within it.
    pub async fn stop(&self) {
        let Hub { active, shutdown, tasks, .. } = &*self.hub;
        let grace = active.load().config.shutdown_grace;
        let (ends, reserve) = (Instant::now() + grace, STORING_TIME.min(grace / 4));
        tracing::info!("shutting down");
        shutdown.drain.cancel();
        tasks.close();
        let _ = timeout_at(ends - reserve, tasks.wait()).await;
        shutdown.cut.cancel();
        let _ = timeout_at(ends - reserve / 2, tasks.wait()).await;
        // Whatever is queued at the writer is committed before this is.
        let _ = self.hub.ledger.store.write(|_| Ok(())).await;
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Each request takes two sockets, and the usual soft limit is 1,024.
fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
}

async fn keep_house(hub: Arc<Hub>, recorder: PrometheusHandle) {
    loop {
        tokio::time::sleep(HOUSEKEEPING).await;
        recorder.run_upkeep();
        hub.active.load().upstreams.values().for_each(Upstream::keep_house);
    }
}
