//! Wiring: starting the proxy, and stopping it.

pub mod engines;
mod reload;
mod stop;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use indexmap::IndexMap;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Source;
use crate::hub::{Active, Hub};
use crate::ledger::Ledger;
use crate::proxy::Workers;
use crate::shutdown::Shutdown;
use crate::upstream::Upstream;
use crate::{admin, alerts, descriptors, memory, replay, telemetry};

const BACKLOG: u32 = 4096;
/// Often enough that latency samples, which wait in memory until then, stay few.
const HOUSEKEEPING: Duration = Duration::from_millis(250);

/// A listener, and the upstream whose own port it is.
type DataPort = (TcpListener, Option<Arc<str>>);

pub struct App {
    pub hub: Arc<Hub>,
    /// Each upstream's name, and the URL by which a client on this machine calls it.
    pub urls: Vec<(String, String)>,
    /// Redelivery outlasts the drain of everything else.
    redelivery: Shutdown,
    redelivering: TaskTracker,
    stop_engines: CancellationToken,
    engines: TaskTracker,
    alerting: (oneshot::Sender<alerts::LastWord>, JoinHandle<()>),
    /// When the grace ends, once a stop has begun.
    grace_ends: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Service,
    /// Under `exec`, where SIGHUP is the command's.
    Job,
}

impl App {
    /// Returns once every port is listening.
    pub async fn start(source: Source, mode: Mode) -> anyhow::Result<Self> {
        let hangups = (mode == Mode::Service).then(|| signal(SignalKind::hangup())).transpose()?;
        let loaded = reload::contents(&source);
        let config = source.load()?;
        let recorder = telemetry::start_metrics()?;
        LazyLock::force(&descriptors::LIMIT);
        memory::start_watching();
        engines::check(&config)?;
        let active = Active::new(config, None)?;
        let config = &active.config;
        let ledger = Ledger::open(&config.store).await;
        let ledger = ledger.with_context(|| config.store.cannot_open())?;
        let data = config
            .data_listeners()
            .map(|(owner, address)| Ok((listen(address)?, owner.map(Arc::<str>::from))));
        let data = data.collect::<anyhow::Result<Vec<_>>>()?;
        let admin = listen(config.admin.listen)?;
        ledger.store.announce(from_here(admin.local_addr()?))?;

        let hub = Hub::new(active, ledger);
        let (stop_engines, engines) = (CancellationToken::new(), TaskTracker::new());
        for engine in engines::start(&hub, &stop_engines)? {
            engines.spawn(engine);
        }
        engines.close();
        let urls = serve_data(&hub, data)?;
        tracing::info!(listener = "admin", address = %admin.local_addr()?, "listening");
        let (engine, firing) = alerts::Engine::load(hub.clone(), mode == Mode::Job).await;
        let (last_word, heard) = oneshot::channel();
        let alerting = (last_word, tokio::spawn(engine.run(heard)));
        tokio::spawn(admin::serve(admin, hub.clone(), recorder.clone(), firing));
        tokio::spawn(hub.ledger.clone().keep_up());
        tokio::spawn(reload::watch(hub.clone(), source, loaded, hangups));
        let redelivery = Shutdown { cut: hub.shutdown.cut.clone(), ..Shutdown::default() };
        let redelivering = TaskTracker::new();
        redelivering.spawn(replay::redeliver(hub.clone(), redelivery.clone()));
        redelivering.close();
        tokio::spawn(keep_house(hub.clone(), recorder));
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            upstreams = hub.active.load().upstreams.len(),
            "ready"
        );
        Ok(Self {
            hub,
            urls,
            redelivery,
            redelivering,
            stop_engines,
            engines,
            alerting,
            grace_ends: Instant::now(),
        })
    }
}

/// Starts the workers, and returns each upstream's name and local URL.
fn serve_data(hub: &Arc<Hub>, listeners: Vec<DataPort>) -> anyhow::Result<Vec<(String, String)>> {
    let workers = Workers::start(hub)?;
    let mut urls = IndexMap::new();
    for (listener, owner) in listeners {
        let address = listener.local_addr()?;
        let origin = format!("http://{}", from_here(address));
        if let Some(name) = &owner {
            tracing::info!(listener = format!("upstream:{name}"), %address, "listening");
            urls.insert(name.to_string(), origin);
        } else {
            tracing::info!(listener = "data", %address, "listening");
            for name in hub.active.load().upstreams.keys() {
                urls.insert(name.clone(), format!("{origin}/{name}"));
            }
        }
        hub.tasks.spawn(workers.clone().accept(listener, owner));
    }
    Ok(urls.into_iter().collect())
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

/// The address by which this machine reaches a listener.
fn from_here(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}

async fn keep_house(hub: Arc<Hub>, recorder: PrometheusHandle) {
    loop {
        tokio::time::sleep(HOUSEKEEPING).await;
        recorder.run_upkeep();
        hub.active.load().upstreams.values().for_each(Upstream::keep_house);
    }
}
