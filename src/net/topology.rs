//! The deployment that a URL names: how to reach it, and which servers it has.

use std::sync::Arc;

use redis::ConnectionAddr;

use super::admin::{Node, NodeRole};
#[cfg(feature = "cluster")]
use super::discovery::cluster;
#[cfg(feature = "sentinel")]
use super::discovery::sentinel::Sentinels;
use super::endpoint::{ConnectOptions, Endpoint, ExpectedRole};
use super::link::Link;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
use super::router::Router;
use super::single::Single;
use super::url::{Deployment, Target};
use crate::error::Error;
use crate::protocol::Keyspace;
use crate::runtime::Transport;

pub(crate) struct Topology {
    deployment: Deployment,
    /// The servers in the URL.
    pub(crate) listed: Vec<Node>,
    /// How to connect to a server that holds data, but for its address.
    template: Endpoint,
}

impl Topology {
    pub(crate) fn new(options: &ConnectOptions) -> Result<Self, Error> {
        let target = Target::parse(&options.url)?;
        let template = Endpoint::new(&target, options)?;
        let node = |address| {
            let (mut endpoint, mut role) = (template.at(address), NodeRole::Primary(0));
            endpoint.warned_of_eviction = Arc::default();
            if let Deployment::Sentinel { .. } = target.deployment {
                endpoint.login = options.sentinel_login.clone().set_skip_set_lib_name();
                role = NodeRole::Sentinel;
            }
            Node { endpoint, role }
        };
        Ok(Self {
            listed: target.addresses.iter().cloned().map(node).collect(),
            deployment: target.deployment,
            template,
        })
    }

    /// One transport, or one for each server of a quorum. Nothing connects until the first request.
    pub(crate) fn transports(
        &self,
        keyspace: &Arc<Keyspace>,
    ) -> Result<Vec<Box<dyn Transport>>, Error> {
        let (template, keyspace) = (self.template.clone(), keyspace.clone());
        Ok(match &self.deployment {
            Deployment::Single => vec![Box::new(Single::new(template, keyspace))],
            Deployment::Quorum => {
                let link = |endpoint| Box::new(Link::new(endpoint, keyspace.clone())) as _;
                self.endpoints().into_iter().map(link).collect()
            }
            #[cfg(feature = "sentinel")]
            Deployment::Sentinel { service } => {
                let template = template.with_role(ExpectedRole::Primary);
                let discovery = Sentinels::discovery(self.endpoints(), service.clone());
                vec![Box::new(Router::new(template, keyspace, discovery))]
            }
            #[cfg(not(feature = "sentinel"))]
            Deployment::Sentinel { .. } => return Err(super::url::needs_feature("sentinel")),
            #[cfg(feature = "cluster")]
            Deployment::Cluster => {
                let template = template.with_role(ExpectedRole::Shard);
                let discovery = cluster::discovery(self.endpoints());
                vec![Box::new(Router::new(template, keyspace, discovery))]
            }
            #[cfg(not(feature = "cluster"))]
            Deployment::Cluster => return Err(super::url::needs_feature("cluster")),
        })
    }

    pub(crate) fn is_quorum(&self) -> bool {
        self.deployment == Deployment::Quorum
    }

    /// Whether a replica takes over by itself from a primary that fails.
    pub(crate) fn fails_over(&self) -> bool {
        match self.deployment {
            Deployment::Single | Deployment::Quorum => false,
            Deployment::Sentinel { .. } | Deployment::Cluster => true,
        }
    }

    /// The name that the sentinels know the primary by.
    pub(crate) fn service(&self) -> Option<&str> {
        match &self.deployment {
            Deployment::Sentinel { service } => Some(service),
            _ => None,
        }
    }

    /// The primaries and, where the deployment names them, the replicas.
    pub(crate) async fn data_servers(&self) -> Result<Vec<Node>, Error> {
        let found: Option<(Vec<_>, Vec<ConnectionAddr>)> = match &self.deployment {
            #[cfg(feature = "cluster")]
            Deployment::Cluster => {
                let answer = cluster::ask_any(self.endpoints()).await?;
                let primaries = answer.slot_map.into_iter();
                let primaries = primaries.map(|(slots, at)| (*slots.start() as u16, at));
                Some((primaries.collect(), answer.members))
            }
            #[cfg(feature = "sentinel")]
            Deployment::Sentinel { service } => {
                let mut sentinels = Sentinels::follow(self.endpoints(), service);
                let primary = sentinels.after_all_reports().await?;
                // A user who may not ask this can still take locks.
                let replicas = sentinels.replicas().await.unwrap_or_default();
                Some((vec![(0, primary)], replicas))
            }
            _ => None,
        };
        let Some((primaries, others)) = found else {
            return Ok(self.listed.clone());
        };
        let primaries = (primaries.into_iter()).map(|(slot, at)| (at, NodeRole::Primary(slot)));
        let replicas = others.into_iter().map(|at| (at, NodeRole::Replica));
        let mut servers: Vec<Node> = Vec::new();
        for (address, role) in primaries.chain(replicas) {
            if servers.iter().all(|it| *it.endpoint.address() != address) {
                let endpoint = self.template.at(address);
                servers.push(Node { endpoint, role });
            }
        }
        Ok(servers)
    }

    fn endpoints(&self) -> Vec<Endpoint> {
        self.listed.iter().map(|it| it.endpoint.clone()).collect()
    }
}
