//! Starts each deployment from real servers.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leasehold::testing::{Cluster, Quorum, Sentinel, Server};
use tempfile::TempDir;

const NO_PERSISTENCE: [&str; 2] = ["--appendonly", "no"];

/// Until then leasehold does not let a new server vote: its default `max_ttl`, and a margin.
const MIN_UPTIME: Duration = Duration::from_secs(12);

/// Of five servers. They are the first in the URL.
const MINORITY: usize = 2;

const CERTIFICATE: &str = "certificate.pem";

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    Single,
    Tls,
    /// With this many replicas to wait for.
    Sentinel(u32),
    Cluster,
    Quorum(Minority),
}

/// From better to worse: a running quorum can only move down this list.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Minority {
    Healthy,
    Frozen,
    Dead,
}

/// Where a worker's client connects.
pub struct Address {
    pub url: String,
    pub replicas: u32,
    pub certificate: Option<PathBuf>,
}

impl From<String> for Address {
    fn from(url: String) -> Self {
        Self {
            url,
            replicas: 0,
            certificate: None,
        }
    }
}

pub enum Servers {
    Single(Server),
    /// With its TLS port, and the directory of its certificate.
    Tls(Server, u16, TempDir),
    Sentinel(Sentinel, u32),
    Cluster(Cluster),
    Quorum(Quorum, Minority),
}

impl Servers {
    /// Reuses `running` where it can, and else stops it.
    pub fn start(layout: Layout, running: Option<Self>) -> Result<Self> {
        match (layout, running) {
            (Layout::Single, Some(same @ Self::Single(_)))
            | (Layout::Tls, Some(same @ Self::Tls(..)))
            | (Layout::Cluster, Some(same @ Self::Cluster(_))) => Ok(same),
            (Layout::Sentinel(replicas), Some(Self::Sentinel(sentinel, _))) => {
                Ok(Self::Sentinel(sentinel, replicas))
            }
            (Layout::Quorum(to), Some(Self::Quorum(quorum, from))) if from <= to => {
                fail_minority(quorum, to)
            }
            (Layout::Single, _) => Ok(Self::Single(Server::start_with(&NO_PERSISTENCE)?)),
            (Layout::Tls, _) => with_tls(),
            (Layout::Sentinel(replicas), _) => Ok(Self::Sentinel(
                Sentinel::start_with(&NO_PERSISTENCE)?,
                replicas,
            )),
            (Layout::Cluster, _) => Ok(Self::Cluster(Cluster::start_with(&NO_PERSISTENCE)?)),
            (Layout::Quorum(minority), _) => {
                let quorum = Quorum::start_with(&NO_PERSISTENCE)?;
                std::thread::sleep(MIN_UPTIME);
                fail_minority(quorum, minority)
            }
        }
    }

    pub fn address(&self) -> Address {
        match self {
            Self::Single(server) => server.url().into(),
            Self::Tls(_, port, directory) => Address {
                certificate: Some(directory.path().join(CERTIFICATE)),
                ..format!("rediss://127.0.0.1:{port}").into()
            },
            Self::Sentinel(sentinel, replicas) => Address {
                replicas: *replicas,
                ..sentinel.url().into()
            },
            Self::Cluster(cluster) => cluster.url().into(),
            Self::Quorum(quorum, _) => quorum.url().into(),
        }
    }

    /// The plain ports of the primaries that answer.
    pub fn primaries(&self) -> Vec<SocketAddr> {
        let servers = match self {
            Self::Single(server) | Self::Tls(server, ..) => std::slice::from_ref(server),
            Self::Sentinel(sentinel, _) => &sentinel.servers()[..1],
            Self::Cluster(cluster) => &cluster.servers()[..3],
            Self::Quorum(quorum, Minority::Healthy) => quorum.servers(),
            Self::Quorum(quorum, _) => &quorum.servers()[MINORITY..],
        };
        servers.iter().map(Server::addr).collect()
    }
}

fn fail_minority(mut quorum: Quorum, minority: Minority) -> Result<Servers> {
    for server in &mut quorum.servers_mut()[..MINORITY] {
        match minority {
            Minority::Healthy => {}
            Minority::Frozen => server.freeze()?,
            Minority::Dead => server.kill()?,
        }
    }
    Ok(Servers::Quorum(quorum, minority))
}

/// One server with a self-signed certificate, which asks clients for none.
fn with_tls() -> Result<Servers> {
    let directory = TempDir::new()?;
    let [certificate, key] =
        [CERTIFICATE, "key.pem"].map(|file| directory.path().join(file).display().to_string());
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=bench \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let made = Command::new("openssl")
        .args(request.split(' '))
        .args(["-out", &certificate, "-keyout", &key])
        .output()
        .context("cannot run openssl")?;
    ensure!(
        made.status.success(),
        "{}",
        String::from_utf8_lossy(&made.stderr)
    );

    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port();
    let number = port.to_string();
    let args = [
        NO_PERSISTENCE,
        ["--tls-port", &number],
        ["--tls-cert-file", &certificate],
        ["--tls-key-file", &key],
        ["--tls-auth-clients", "no"],
    ];
    let server = Server::start_with(args.as_flattened())?;
    Ok(Servers::Tls(server, port, directory))
}
