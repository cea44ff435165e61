//! A mock server that behaves like the real one behind it, until it is given a reply to say instead.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Reply = Arc<Mutex<Option<Vec<u8>>>>;

/// Runs on the test's runtime, and ends with it.
pub struct Garbler {
    addr: SocketAddr,
    reply: Reply,
}

impl Garbler {
    pub async fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("bind");
        let garbler = Self {
            addr: listener.local_addr().expect("a bound address"),
            reply: Reply::default(),
        };
        let reply = garbler.reply.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, upstream, reply.clone()));
            }
        });
        garbler
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// From now on requests still run, but whatever the server sends is replaced with `reply`.
    pub fn garble(&self, reply: &[u8]) {
        *self.reply.lock().unwrap() = Some(reply.to_vec());
    }

    pub fn restore(&self) {
        *self.reply.lock().unwrap() = None;
    }
}

async fn relay(mut client: TcpStream, upstream: SocketAddr, reply: Reply) -> std::io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut to_client) = client.split();
    let (mut replies, mut to_server) = server.split();
    let answer = async {
        let mut received = Vec::with_capacity(1 << 16);
        while replies.read_buf(&mut received).await? > 0 {
            let instead = reply.lock().unwrap().clone();
            to_client
                .write_all(instead.as_ref().unwrap_or(&received))
                .await?;
            received.clear();
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut requests, &mut to_server) => copied.map(drop),
        answered = answer => answered,
    }
}
