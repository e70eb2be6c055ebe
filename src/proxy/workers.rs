//! A thread for each CPU, each with its own runtime, and the listeners that feed them.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Handle};

use super::answer::Refusal;
use super::connection::{self, Client};
use super::stream::Progress;
use crate::bounds::CONNECTIONS;
use crate::descriptors::Use;
use crate::hub::Hub;
use crate::memory::Demand;
use crate::shutdown::Shutdown;
use crate::socket;
use crate::telemetry::rarely;
use crate::upstream::{WORKER, WORKERS};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

pub struct Workers {
    hub: Arc<Hub>,
    runtimes: Vec<(Handle, Shutdown)>,
    accepted: AtomicUsize,
}

impl Workers {
    pub fn start(hub: &Arc<Hub>) -> io::Result<Arc<Self>> {
        let start = |number| {
            let runtime = runtime::Builder::new_current_thread()
                .enable_io()
                .enable_time()
                .max_blocking_threads(32)
                .build()?;
            runtime.spawn(socket::send_batches());
            let handle = runtime.handle().clone();
            std::thread::Builder::new().name(format!("worker-{number}")).spawn(move || {
                WORKER.set(number);
                runtime.block_on(std::future::pending::<()>());
            })?;
            Ok((handle, hub.shutdown.child()))
        };
        let runtimes = (1..=*WORKERS).map(start).collect::<io::Result<_>>()?;
        Ok(Arc::new(Self { hub: hub.clone(), runtimes, accepted: AtomicUsize::new(0) }))
    }

    /// Serves a data port until shutdown. `owner` is the upstream whose own port it is.
    pub async fn accept(self: Arc<Self>, listener: TcpListener, owner: Option<Arc<str>>) {
        while let Some(accepted) =
            self.hub.shutdown.drain.run_until_cancelled(listener.accept()).await
        {
            if let Err(error) = accepted
                .and_then(|(stream, _)| stream.into_std())
                .map(|stream| self.hand_over(stream, &owner))
            {
                rarely!(error, %error, "cannot accept a connection");
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
        // Clients that have already connected may have sent a request: closing would reset them.
        if let Ok(listener) = listener.into_std() {
            while let Ok((stream, _)) = listener.accept() {
                let _ = stream.set_nonblocking(true).map(|()| self.hand_over(stream, &owner));
            }
        }
    }

    fn hand_over(&self, stream: std::net::TcpStream, owner: &Option<Arc<str>>) {
        // It fails for a client that has left already.
        let Ok(peer) = stream.peer_addr().map(|peer| peer.ip().to_canonical()) else { return };
        if !Use::Client.may_keep(&stream) {
            return Refusal::overloaded("too many files are open (ulimit -n)")
                .write_and_close(stream);
        }
        if Demand::Client.is_too_much() {
            return Refusal::short_of_memory().write_and_close(stream);
        }
        let Some(slot) = CONNECTIONS.take_one() else {
            return Refusal::overloaded("too many connections are open").write_and_close(stream);
        };
        let (runtime, shutdown) =
            &self.runtimes[self.accepted.fetch_add(1, Relaxed) % self.runtimes.len()];
        let client = Client {
            hub: self.hub.clone(),
            shutdown: shutdown.clone(),
            peer,
            owner: owner.clone(),
            progress: Progress::default(),
        };
        let serve = async move {
            let _slot = slot;
            if let Ok(stream) = TcpStream::from_std(stream) {
                connection::serve(stream, Arc::new(client)).await;
            }
        };
        self.hub.tasks.spawn_on(serve, runtime);
    }
}
