//! Opening a connection: DNS, TCP, TLS, then HTTP.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

use super::link::{Http1, Http2, PlainOrTls, Wire};
use crate::config::{BaseUrl, Via};
use crate::descriptors::Use;
use crate::memory::{self, Demand};
use crate::socket::Socket;

/// The head start that each address has over the next, as in RFC 8305.
const ADDRESS_STAGGER: Duration = Duration::from_millis(250);
/// rustls asks for 4 KiB at a time, which would be a system call each.
const TLS_READ_BUFFER: usize = 32 << 10;
const MAX_RESPONSE_HEADERS: u32 = 256 << 10;
/// A slow client can make its stream hold this much. The connection's window is wide enough that a
/// few such streams do not stall the others.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 64 << 20;

pub async fn connect(
    url: &BaseUrl,
    tls: Option<&TlsConnector>,
    via: Option<&Via>,
) -> io::Result<Wire> {
    let first_hop = via.map_or(url, |via| &via.url);
    let mut tcp = dial(first_hop.host(), first_hop.port()).await?;
    if Demand::Request.is_too_much() {
        return Err(io::Error::new(io::ErrorKind::OutOfMemory, memory::SHORTAGE));
    }
    let may_idle = Use::Idle.may_keep(&tcp);
    let Some(tls) = tls else { return speak_http1(Either::Left(Socket::new(tcp)), may_idle).await };
    if let Some(via) = via {
        tcp = tunnel(tcp, url, via).await?;
    }
    let name = ServerName::try_from(url.host().to_owned()).map_err(io::Error::other)?;
    let stream = tls.connect(name, BufReader::with_capacity(TLS_READ_BUFFER, tcp)).await?;
    if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
        return speak_http1(Either::Right(Box::new(stream)), may_idle).await;
    }
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_header_list_size(MAX_RESPONSE_HEADERS)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(io::Error::other)?;
    Ok(Wire::Http2(Http2::new(sender, connection)))
}

async fn speak_http1(socket: PlainOrTls, may_idle: bool) -> io::Result<Wire> {
    let handshake = http1::handshake(TokioIo::new(socket));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    Ok(Wire::Http1(Http1::new(sender, connection, may_idle)))
}

/// Asks an egress proxy for a tunnel to `url`.
async fn tunnel(tcp: TcpStream, url: &BaseUrl, via: &Via) -> io::Result<TcpStream> {
    let address = format!("{}:{}", url.authority.host(), url.port());
    let mut request = Request::connect(&address).header(HOST, &address);
    if let Some(authorization) = &via.authorization {
        request = request.header(PROXY_AUTHORIZATION, authorization);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(tcp)).await.map_err(io::Error::other)?;
    let answer = async move {
        match sender.send_request(request).await.map_err(io::Error::other)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(io::Error::other(format!("the egress proxy answered {status}"))),
        }
    };
    let socket = async { connection.without_shutdown().await.map_err(io::Error::other) };
    Ok(tokio::try_join!(answer, socket)?.1.io.into_inner())
}

/// Resolves afresh each time, and takes the first address that answers.
async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let mut addresses = lookup_host((host, port)).await?.collect::<Vec<SocketAddr>>().into_iter();
    let mut dialling = FuturesUnordered::new();
    let mut last_error = io::Error::other("the name has no address");
    loop {
        dialling.extend(addresses.next().map(open));
        match tokio::time::timeout(ADDRESS_STAGGER, dialling.next()).await {
            Ok(Some(Ok(tcp))) => return tcp.set_nodelay(true).map(|()| tcp),
            // A refusal says more than the error of an address family that this host lacks.
            Ok(Some(Err(_))) if last_error.kind() == io::ErrorKind::ConnectionRefused => {}
            Ok(Some(Err(error))) => last_error = error,
            Ok(None) => return Err(last_error),
            Err(_) => {}
        }
    }
}

async fn open(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    Use::Request.claim(socket)?.connect(address).await
}
