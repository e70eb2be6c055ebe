//! Many proxies, one quota: the same gates, fed through Redis by this one background task.

mod lease;
mod news;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::gauge;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use lease::Lease;
use news::{Listener, News, Untold};

use crate::config::{self, ConfigError};
use crate::hub::{Active, Hub};
use crate::upstream::Route;

const TICK: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_UNTOLD: usize = 1024;

/// Routes by `route_key`. Two names for one URL have the same keys.
type Routes = Arc<Mutex<HashMap<String, Vec<Route>>>>;

pub struct Fleet {
    hub: Arc<Hub>,
    client: Client,
    /// This proxy's id, for as long as it runs.
    proxy: String,
    /// The configuration that the maps below were made from.
    active: Option<Arc<Active>>,
    routes: Routes,
    leases: HashMap<String, Lease>,
    /// The start of each breaker's outage that has been told.
    outages: HashMap<String, std::time::Instant>,
    /// Gates send their new holds here, and they wait in `holds` to be told.
    announcer: mpsc::Sender<Untold>,
    holds: mpsc::Receiver<Untold>,
}

/// Reads the URL, and connects to nothing.
pub fn client(settings: &config::Fleet) -> Result<Client, ConfigError> {
    // The redis crate's TLS takes the process's default.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let problem = "fleet.redis: expected redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS";
    Client::open(settings.redis.value.expose()).map_err(|_| ConfigError(problem.into()))
}

impl Fleet {
    /// From here on, gates keep to their shares.
    pub fn new(hub: Arc<Hub>, settings: &config::Fleet) -> Result<Self, ConfigError> {
        let (announcer, holds) = mpsc::channel(MAX_UNTOLD);
        let mut fleet = Self {
            hub,
            client: client(settings)?,
            proxy: uuid::Uuid::new_v4().to_string(),
            active: None,
            routes: Routes::default(),
            leases: HashMap::new(),
            outages: HashMap::new(),
            announcer,
            holds,
        };
        fleet.follow_configuration();
        Ok(fleet)
    }

    /// Takes part until `stop`, and connects again whenever Redis fails.
    pub async fn run(mut self, stop: CancellationToken) {
        let mut has_warned = false;
        loop {
            let Err(error) = self.take_part(&stop, &mut has_warned).await else { return };
            gauge!("spillway_fleet_connected").set(0);
            if !has_warned {
                tracing::warn!(
                    %error,
                    "cannot reach Redis: keeping to this proxy's last share until it is back"
                );
                has_warned = true;
            }
            let pause = Duration::from_millis(rand::random_range(250..750));
            if stop.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                return;
            }
            self.follow_configuration();
        }
    }

    /// Runs until Redis fails, or until told to stop.
    async fn take_part(
        &mut self,
        stop: &CancellationToken,
        has_warned: &mut bool,
    ) -> RedisResult<()> {
        let Some(connected) = stop.run_until_cancelled(self.connect()).await else { return Ok(()) };
        let (mut redis, listener) = connected?;
        tracing::info!("joined the fleet");
        gauge!("spillway_fleet_connected").set(1);
        *has_warned = false;
        let listening = listen(listener, self.routes.clone(), self.proxy.clone());
        tokio::select! {
            failed = listening => return failed,
            failed = self.speak(&mut redis) => return failed,
            () = stop.cancelled() => {}
        }
        for (key, lease) in &self.leases {
            lease.give_back(&mut redis, key, &self.proxy).await?;
        }
        Ok(())
    }

    async fn connect(&self) -> RedisResult<(MultiplexedConnection, Listener)> {
        let connect = async |patience| {
            let settings = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(TIMEOUT * 2))
                .set_response_timeout(Some(patience));
            let mut redis =
                self.client.get_multiplexed_async_connection_with_config(&settings).await?;
            redis::cmd("PING").exec_async(&mut redis).await.map(|()| redis)
        };
        Ok((connect(TIMEOUT).await?, Listener::new(connect(news::LISTEN + TIMEOUT).await?)))
    }

    async fn speak(&mut self, redis: &mut MultiplexedConnection) -> RedisResult<()> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut untold = Vec::new();
            tokio::select! {
                _ = self.holds.recv_many(&mut untold, MAX_UNTOLD) => {}
                _ = ticks.tick() => {
                    self.follow_configuration();
                    untold = self.new_outages();
                    for (key, lease) in &mut self.leases {
                        lease.renew_if_due(redis, key, &self.proxy).await?;
                    }
                }
            }
            let news = |Untold { about, hold, ends }| News {
                from: self.proxy.clone(),
                about,
                lasts: ends - Instant::now(),
                hold,
            };
            if !untold.is_empty() {
                news::tell(redis, &untold.into_iter().map(news).collect::<Vec<_>>()).await?;
            }
        }
    }

    fn new_outages(&mut self) -> Vec<Untold> {
        let mut untold = Vec::new();
        for (key, routes) in self.routes.lock().iter() {
            if let Some(route) = routes.first()
                && let Some(outage) = route.outage()
                && self.outages.insert(key.clone(), outage.since) != Some(outage.since)
            {
                let ends = Instant::from_std(outage.since) + route.policy.breaker.window;
                untold.push(Untold { about: key.clone(), hold: None, ends });
            }
        }
        untold
    }

    fn follow_configuration(&mut self) {
        let active = self.hub.active.load_full();
        if self.active.replace(active.clone()).is_some_and(|before| Arc::ptr_eq(&before, &active)) {
            return;
        }
        let mut routes: HashMap<_, Vec<_>> = HashMap::new();
        let mut old_leases = std::mem::take(&mut self.leases);
        for (name, upstream) in &active.upstreams {
            for (route, own) in upstream.routes_with_what_they_own() {
                let key = route_key(&upstream.settings.url, route);
                if own.lanes {
                    let (announcer, key) = (self.announcer.clone(), key.clone());
                    route.gate.on_hold(move |hold, ends| {
                        _ = announcer.try_send(Untold {
                            about: key.clone(),
                            hold: Some(hold),
                            ends,
                        })
                    });
                }
                if own.limits
                    && let Some(rate) = route.policy.limit.rate
                {
                    // Two names for one URL have a limit each.
                    let key = if self.leases.contains_key(&key) {
                        format!("{key}:{name}")
                    } else {
                        key.clone()
                    };
                    let labels = [("upstream", name.clone()), ("route", route.name.clone())];
                    let gauge = gauge!("spillway_fleet_rate_share", &labels);
                    let previous = old_leases.remove(&key);
                    let lease = Lease::new(route.gate.clone(), rate.per_second, gauge, previous);
                    self.leases.insert(key, lease);
                }
                routes.entry(key).or_default().push(route.clone());
            }
        }
        *self.routes.lock() = routes;
    }
}

/// What the fleet knows a route by: a digest, as the URL may hold a secret.
fn route_key(url: &config::BaseUrl, route: &Route) -> String {
    blake3::hash(format!("{url} {}", route.name).as_bytes()).to_hex()[..32].to_owned()
}

/// Applies the other proxies' news to `routes`, until Redis fails.
async fn listen(mut listener: Listener, routes: Routes, proxy: String) -> RedisResult<()> {
    loop {
        for news in listener.next().await?.into_iter().filter(|news| news.from != proxy) {
            for route in routes.lock().get(&news.about).into_iter().flatten() {
                match news.hold {
                    Some(hold) => route.gate.hold(hold, news.lasts),
                    None => {
                        route.circuit.breaker.warn_until(std::time::Instant::now() + news.lasts)
                    }
                }
            }
        }
    }
}
