//! The API behind the proxy: it follows a script and records every call.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, Version};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::Instant,
};
use tokio_rustls::TlsAcceptor;

use super::{Reply, Tls, eventually, reply::Body};

/// One request, as the API received it.
#[derive(Clone)]
pub struct Call {
    pub method: Method,
    /// The path and query, not decoded.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// When the last of its body arrived.
    pub at: Instant,
    /// How many calls came before it.
    pub index: usize,
    /// How many calls to the same target came before it.
    pub repeat: usize,
    /// How many connections were accepted before the one that carried it.
    pub connection: usize,
}

/// Decides each reply: a [`Reply`], a list of them whose last repeats, or a closure.
pub trait Script: Send + 'static {
    fn next(&mut self, call: &Call) -> Reply;
}

impl Script for Reply {
    fn next(&mut self, _: &Call) -> Reply {
        self.clone()
    }
}

impl<const N: usize> Script for [Reply; N] {
    fn next(&mut self, call: &Call) -> Reply {
        self[call.index.min(N - 1)].clone()
    }
}

impl<F: FnMut(&Call) -> Reply + Send + 'static> Script for F {
    fn next(&mut self, call: &Call) -> Reply {
        self(call)
    }
}

pub struct Upstream {
    /// Bound but never listening: while stopped, the port refuses and no other test can take it.
    reservation: TcpSocket,
    tls: Option<TlsAcceptor>,
    listener: Mutex<JoinSet<()>>,
    state: Arc<Mutex<State>>,
}

struct State {
    script: Box<dyn Script>,
    calls: Vec<Call>,
    repeats: HashMap<String, usize>,
    connections: JoinSet<()>,
    accepted: usize,
    /// Each reply under way holds a clone.
    replying: Arc<()>,
}

impl Upstream {
    pub fn start(script: impl Script) -> Self {
        let upstream = Self::stopped(script);
        upstream.listen();
        upstream
    }

    pub fn start_tls(tls: Tls, script: impl Script) -> Self {
        let mut upstream = Self::stopped(script);
        upstream.tls = Some(tls.acceptor());
        upstream.listen();
        upstream
    }

    /// An API that refuses connections until [`Self::listen`].
    pub fn stopped(script: impl Script) -> Self {
        Self {
            reservation: bind(([127, 0, 0, 1], 0).into()),
            tls: None,
            listener: Mutex::default(),
            state: Arc::new(Mutex::new(State {
                script: Box::new(script),
                calls: Vec::new(),
                repeats: HashMap::new(),
                connections: JoinSet::new(),
                accepted: 0,
                replying: Arc::default(),
            })),
        }
    }

    pub fn listen(&self) {
        let listener = bind(self.address()).listen(4096).unwrap();
        let accepting = accept(listener, self.tls.clone(), self.state.clone());
        self.listener.lock().spawn(accepting);
    }

    /// Drops every connection, and refuses new ones until [`Self::listen`].
    pub async fn stop(&self) {
        let mut listener = std::mem::take(&mut *self.listener.lock());
        listener.shutdown().await;
        self.close_connections().await;
    }

    pub async fn close_connections(&self) {
        let mut connections = std::mem::take(&mut self.state.lock().connections);
        connections.shutdown().await;
    }

    /// Replaces the script, and forgets the calls so far.
    pub fn reset(&self, script: impl Script) {
        let mut state = self.state.lock();
        state.script = Box::new(script);
        state.calls.clear();
        state.repeats.clear();
    }

    pub fn address(&self) -> SocketAddr {
        self.reservation.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    pub fn calls(&self) -> Vec<Call> {
        self.state.lock().calls.clone()
    }

    pub fn count(&self) -> usize {
        self.state.lock().calls.len()
    }

    #[track_caller]
    pub fn only_call(&self) -> Call {
        assert_eq!(self.count(), 1, "calls to the API: {:?}", self.targets());
        self.calls().remove(0)
    }

    pub fn targets(&self) -> Vec<String> {
        self.calls().into_iter().map(|call| call.target).collect()
    }

    pub fn bodies(&self) -> Vec<Bytes> {
        self.calls().into_iter().map(|call| call.body).collect()
    }

    /// The time from each call to the next.
    pub fn gaps(&self) -> Vec<Duration> {
        let calls = self.calls();
        calls.windows(2).map(|two| two[1].at - two[0].at).collect()
    }

    /// Replies that are held or still streaming, to a caller that is still there.
    pub fn replies_under_way(&self) -> usize {
        Arc::strong_count(&self.state.lock().replying) - 1
    }

    /// Waits until at least `count` calls have arrived.
    pub async fn called(&self, count: usize) {
        let what = format!("call {count} to the API");
        eventually(&what, async || self.count() >= count).await;
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Mutex<State>>) {
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut state = shared.lock();
        let (tls, connection, shared) = (tls.clone(), state.accepted, shared.clone());
        state.accepted += 1;
        state.connections.spawn(async move {
            match tls {
                None => serve(socket, connection, shared).await,
                Some(tls) => {
                    if let Ok(socket) = tls.accept(socket).await {
                        serve(socket, connection, shared).await;
                    }
                }
            }
        });
    }
}

async fn serve(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: usize,
    state: Arc<Mutex<State>>,
) {
    let service = service_fn(move |request| answer(request, connection, state.clone()));
    // Scripts and the proxy both break connections on purpose.
    let _ = auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(socket), service)
        .await;
}

async fn answer(
    request: Request<Incoming>,
    connection: usize,
    state: Arc<Mutex<State>>,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let target = match head.version {
        Version::HTTP_2 => head.uri.path_and_query().unwrap().to_string(),
        _ => head.uri.to_string(),
    };
    let (reply, guard) = {
        let mut state = state.lock();
        let repeat =
            *(state.repeats.entry(target.clone())).and_modify(|repeat| *repeat += 1).or_default();
        let call = Call {
            method: head.method,
            target,
            version: head.version,
            headers: head.headers,
            body,
            at: Instant::now(),
            index: state.calls.len(),
            repeat,
            connection,
        };
        let reply = state.script.next(&call);
        state.calls.push(call);
        (reply, state.replying.clone())
    };
    reply.play(guard).await
}
