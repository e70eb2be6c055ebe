//! A bare connection, for what an HTTP library would refuse to say or would say for us.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::patiently;

pub struct Wire(BufReader<TcpStream>);

impl From<TcpStream> for Wire {
    fn from(socket: TcpStream) -> Self {
        Self(BufReader::new(socket))
    }
}

impl Wire {
    /// Connects, and sends `text`.
    pub async fn open(address: SocketAddr, text: &str) -> Self {
        let mut wire = Self::from(TcpStream::connect(address).await.unwrap());
        wire.send(text).await;
        wire
    }

    pub async fn send(&mut self, text: &str) {
        // The peer may answer and close before it has read everything; the next read tells.
        let _ = self.0.write_all(text.as_bytes()).await;
    }

    /// Reads up to and including `end`.
    pub async fn read_through(&mut self, end: &str) -> String {
        let mut read = Vec::new();
        while !read.ends_with(end.as_bytes()) {
            match patiently(&format!("{end:?}"), self.0.read_u8()).await {
                Ok(byte) => read.push(byte),
                Err(error) => panic!("{error} after {:?}", String::from_utf8_lossy(&read)),
            }
        }
        String::from_utf8(read).unwrap()
    }

    /// Reads the head of the next response, and returns its status.
    pub async fn status(&mut self) -> u16 {
        let head = self.read_through("\r\n\r\n").await;
        head.split(' ').nth(1).unwrap().parse().unwrap()
    }

    /// Reads until the peer closes.
    pub async fn rest(mut self) -> String {
        let mut rest = String::new();
        let read = patiently("the peer to close", self.0.read_to_string(&mut rest)).await;
        read.unwrap();
        rest
    }
}
