//! Address translation between the workers and a deployment that gives out its own addresses.
//!
//! Sentinels and cluster nodes would lead a worker past its proxies. They could announce one proxy
//! each, but all workers and the replicas would share it, and no fault could cut off the holder
//! alone. So each worker's replies are rewritten to name that worker's proxies.
//!
//! ```text
//! worker ── Proxy (faults) ── Nat (rewrites ports) ── the server, or a stranger in its place
//! ```

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Result, ensure};
use leasehold::testing::Proxy;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

/// A longer line is a cache's value, and searching those would take much of a core.
const LONGEST_WITH_A_PORT: usize = 4096;

pub struct Nat {
    runtime: Runtime,
    /// For each server, where its address leads now.
    routes: Vec<(SocketAddr, watch::Sender<SocketAddr>)>,
}

impl Nat {
    pub fn start(servers: impl Iterator<Item = SocketAddr>) -> Result<Self> {
        let mut runtime = Builder::new_multi_thread();
        Ok(Self {
            runtime: runtime.worker_threads(1).enable_io().build()?,
            routes: servers.map(|it| (it, watch::Sender::new(it))).collect(),
        })
    }

    /// One worker's proxies, in the order of the servers.
    pub fn links(&self) -> Result<Vec<Proxy>> {
        let (mut listeners, mut proxies) = (Vec::new(), Vec::new());
        let mut rewriter = PortRewriter::default();
        for (server, route) in &self.routes {
            let listener = (self.runtime).block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
            let proxy = Proxy::start(listener.local_addr()?)?;
            rewriter.add(server.port(), proxy.addr().port())?;
            listeners.push((listener, route.subscribe()));
            proxies.push(proxy);
        }
        for (listener, route) in listeners {
            self.runtime.spawn(serve(listener, route, rewriter.clone()));
        }
        Ok(proxies)
    }

    /// Closes the workers' connections to the address of `server`, and leads new ones to `to`.
    pub fn route(&self, server: SocketAddr, to: SocketAddr) {
        for (_, route) in self.routes.iter().filter(|(at, _)| *at == server) {
            route.send_replace(to);
        }
    }
}

async fn serve(listener: TcpListener, route: watch::Receiver<SocketAddr>, rewriter: PortRewriter) {
    loop {
        let (client, _) = listener.accept().await.expect("the NAT cannot accept");
        let (mut route, rewriter) = (route.clone(), rewriter.clone());
        let server = *route.borrow_and_update();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = route.changed() => {}
                _ = relay(client, server, rewriter) => {}
            }
        });
    }
}

async fn relay(mut client: TcpStream, to: SocketAddr, mut ports: PortRewriter) -> io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, to_client), (from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await?;
        std::future::pending().await
    };
    let replies = async {
        let (mut from_server, mut to_client) =
            (BufReader::new(from_server), BufWriter::new(to_client));
        let mut line = Vec::new();
        // Every reply ends with a line's end, so none is held back.
        while from_server.read_until(b'\n', &mut line).await? > 0 {
            ports.rewrite(&mut line);
            to_client.write_all(&line).await?;
            line.clear();
            if !from_server.buffer().contains(&b'\n') {
                to_client.flush().await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

/// Replaces a server's port where it follows the host or a field's name that ends in `port`. The
/// same digits elsewhere may be a process id or a TTL.
#[derive(Clone, Default)]
struct PortRewriter {
    ports: HashMap<Vec<u8>, Vec<u8>>,
    expects_port: bool,
}

impl PortRewriter {
    fn add(&mut self, real: u16, shown: u16) -> Result<()> {
        let (real, shown) = (real.to_string(), shown.to_string());
        ensure!(
            real.len() == shown.len(),
            "port {shown} cannot stand for {real}: it would change the length of a reply"
        );
        self.ports.insert(real.into(), shown.into());
        Ok(())
    }

    fn rewrite(&mut self, line: &mut [u8]) {
        // A string's length stands between a host and its port.
        if line.starts_with(b"$") || line.len() > LONGEST_WITH_A_PORT {
            return;
        }
        let words = line.split_mut(|&byte| !byte.is_ascii_alphanumeric() && byte != b'.');
        for word in words.filter(|word| !word.is_empty()) {
            if self.expects_port
                && let Some(shown) = self.ports.get(word)
            {
                word.copy_from_slice(shown);
            }
            self.expects_port = word == b"127.0.0.1" || word.ends_with(b"port");
        }
    }
}
