//! A link to a server that can keep a request back, or come to lead to another server.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{eventually, promptly};

struct State {
    upstream: SocketAddr,
    wanted: Option<&'static str>,
    caught: Option<Vec<u8>>,
}

/// Runs on the test's runtime, and ends with it.
pub struct Relay {
    pub addr: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub async fn start(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("bind");
        let addr = listener.local_addr().expect("a bound address");
        let state = Arc::new(Mutex::new(State {
            upstream,
            wanted: None,
            caught: None,
        }));
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, shared.clone()));
            }
        });
        Self { addr, state }
    }

    /// As with a change of a DNS record, open connections stay where they are.
    pub fn point_at(&self, upstream: SocketAddr) {
        self.state.lock().unwrap().upstream = upstream;
    }

    /// Stalls the connection that next carries `text`, from that request on.
    pub fn catch(&self, text: &'static str) {
        self.state.lock().unwrap().wanted = Some(text);
    }

    pub async fn has_caught(&self) {
        eventually("the request", || {
            self.state.lock().unwrap().caught.is_some()
        })
        .await;
    }

    /// Lets the request that was caught reach the server, and gives the reply.
    pub async fn deliver(&self) -> String {
        let (upstream, request) = {
            let mut state = self.state.lock().unwrap();
            (state.upstream, state.caught.take().expect("a request"))
        };
        let mut server = TcpStream::connect(upstream).await.expect("connect");
        server.write_all(&request).await.expect("write");
        let mut reply = Vec::with_capacity(1024);
        let reading = promptly("the reply", server.read_buf(&mut reply));
        reading.await.expect("read");
        String::from_utf8(reply).expect("text")
    }
}

async fn relay(mut client: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let upstream = state.lock().unwrap().upstream;
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut to_client) = client.split();
    let (mut replies, mut to_server) = server.split();
    let forward = async {
        let mut received = Vec::with_capacity(1 << 16);
        while requests.read_buf(&mut received).await? > 0 {
            let is_wanted = |text: &mut &str| String::from_utf8_lossy(&received).contains(*text);
            if state.lock().unwrap().wanted.take_if(is_wanted).is_some() {
                state.lock().unwrap().caught = Some(received);
                return std::future::pending().await;
            }
            to_server.write_all(&received).await?;
            received.clear();
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut replies, &mut to_client) => copied.map(drop),
        forwarded = forward => forwarded,
    }
}
