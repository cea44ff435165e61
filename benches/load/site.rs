//! A row's private servers, and its two clients.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, bail};
use leasehold::Client;
use leasehold::testing::{Cluster, Proxy, Quorum, Server};

use crate::admin::SETTINGS;
use crate::report::Report;

/// Until then leasehold does not let a new server vote: its default `max_ttl`, and a margin.
const MIN_UPTIME: Duration = Duration::from_secs(12);

#[derive(Clone, Copy)]
pub enum Layout {
    Single,
    /// One server, behind a link of this many bytes a second that both clients share.
    Throttled(u64),
    Cluster,
    Quorum,
}

enum Servers {
    Single(Server),
    Cluster(Cluster),
    Quorum(Quorum),
}

pub struct Site {
    /// The client under load.
    pub client: Client,
    /// The client of whoever is in its way.
    pub second: Client,
    /// The deployment's URL, which bypasses any throttle.
    pub url: String,
    pub addrs: Vec<SocketAddr>,
    pub report: Report,
    scale: f64,
    servers: Mutex<Servers>,
    _link: Option<Proxy>,
}

impl Site {
    pub async fn start(layout: Layout, scale: f64, report: Report) -> Result<Self> {
        let servers = match layout {
            Layout::Single | Layout::Throttled(_) => {
                Servers::Single(Server::start_with(&SETTINGS)?)
            }
            Layout::Cluster => Servers::Cluster(Cluster::start_with(&SETTINGS)?),
            Layout::Quorum => {
                let quorum = Quorum::start_with(&SETTINGS)?;
                tokio::time::sleep(MIN_UPTIME).await;
                Servers::Quorum(quorum)
            }
        };
        let (url, members) = match &servers {
            Servers::Single(server) => (server.url(), std::slice::from_ref(server)),
            Servers::Cluster(cluster) => (cluster.url(), cluster.servers()),
            Servers::Quorum(quorum) => (quorum.url(), quorum.servers()),
        };
        let addrs = Vec::from_iter(members.iter().map(Server::addr));
        let mut link = None;
        if let Layout::Throttled(rate) = layout {
            link.insert(Proxy::start(addrs[0])?).throttle(rate);
        }
        let clients_url = link.as_ref().map_or(url.clone(), Proxy::url);
        Ok(Self {
            client: Client::connect(&clients_url).await?,
            second: Client::connect(&clients_url).await?,
            url,
            addrs,
            report,
            scale,
            servers: Mutex::new(servers),
            _link: link,
        })
    }

    /// `count` times `--scale`, and at least one.
    pub fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    pub fn restart_empty(&self) -> Result<()> {
        match &mut *self.servers.lock().expect("a restart does not panic") {
            Servers::Single(server) => Ok(server.restart_empty()?),
            _ => bail!("only a single server can be restarted"),
        }
    }
}
