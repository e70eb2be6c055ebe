//! A corporate egress proxy that leads to one API, and records how each connection began.

use std::{io, net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::Upstream;

type Heads = Arc<Mutex<Vec<String>>>;

pub struct Egress {
    pub address: SocketAddr,
    heads: Heads,
    _accepting: AbortOnDropHandle<()>,
}

impl Egress {
    /// Relays every connection to `api`, whatever host it names.
    pub async fn to(api: &Upstream) -> Self {
        Self::start(Some(api.address())).await
    }

    /// Answers everything with 407.
    pub async fn refusing() -> Self {
        Self::start(None).await
    }

    async fn start(api: Option<SocketAddr>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, heads) = (listener.local_addr().unwrap(), Heads::default());
        let shared = heads.clone();
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(relay(socket, api, shared.clone()));
            }
        });
        Self { address, heads, _accepting: AbortOnDropHandle::new(accepting) }
    }

    /// The request line that opened the first connection.
    pub fn first_line(&self) -> String {
        self.heads.lock()[0].lines().next().unwrap().to_owned()
    }

    /// A header of that request.
    pub fn header(&self, name: &str) -> Option<String> {
        let heads = self.heads.lock();
        let mut headers = heads[0].lines().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    }
}

async fn relay(client: TcpStream, api: Option<SocketAddr>, heads: Heads) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    heads.lock().push(head.clone());
    let Some(api) = api else {
        let refusal = b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n";
        return client.write_all(refusal).await;
    };
    let mut api = TcpStream::connect(api).await?;
    if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    } else {
        api.write_all(head.as_bytes()).await?;
    }
    copy_bidirectional(&mut client, &mut api).await.map(drop)
}
