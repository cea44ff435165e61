//! Reused addresses: for a while, the workers find a server of another deployment where one of
//! ours was. It would grant whatever it is asked for, and nothing excuses asking it.

use std::net::SocketAddr;
use std::thread::sleep;

use anyhow::{Context, Result, bail, ensure};
use leasehold::testing::Server;

use crate::deployment::{Deployment, ask, service};
use crate::rig::Rig;
use crate::round::Reuse;
use crate::{TTL, wait_until};

/// Above any that the run's own failovers reach, so that the stranger seems to know best.
const EPOCH: &str = "1000000";

/// Another deployment of the same kind.
pub struct Strangers {
    primary: Server,
    /// It watches a service of the same name as ours.
    sentinel: Option<Server>,
}

impl Strangers {
    pub fn start(ours: &Deployment) -> Result<Option<Self>> {
        let (primary, sentinel) = match ours {
            Deployment::Sentinel(ours) => {
                let (primary, service) = (Server::start()?, service(ours));
                let port = primary.addr().port();
                let settings = format!(
                    "--sentinel monitor {service} 127.0.0.1 {port} 1 \
                     --sentinel config-epoch {service} {EPOCH} --sentinel"
                );
                let sentinel = Server::start_with(&settings.split(' ').collect::<Vec<_>>())?;
                (primary, Some(sentinel))
            }
            Deployment::Cluster(_) => {
                let node = Server::start_with(&["--cluster-enabled", "yes"])?;
                ask::<()>(&node, &["CLUSTER", "SET-CONFIG-EPOCH", EPOCH])?;
                let slots: Vec<_> = (0..16_384).map(|slot| slot.to_string()).collect();
                let mut command = vec!["CLUSTER", "ADDSLOTS"];
                command.extend(slots.iter().map(String::as_str));
                ask::<()>(&node, &command)?;
                (node, None)
            }
            // A client cannot tell another server at the URL's address from one that restarted.
            Deployment::Single(_) | Deployment::Quorum(_) => return Ok(None),
        };
        Ok(Some(Self { primary, sentinel }))
    }

    fn wait_until_serving(&self) -> Result<()> {
        wait_until("the other deployment serves", || {
            Ok(ask::<bool>(&self.primary, &["EXISTS", "key"]).ok())
        })
        .map(drop)
    }

    /// Every grant leaves a fencing counter behind. Other keys may be from a client's look at the server.
    pub fn check_unused(&self) -> Result<()> {
        let keys: Vec<String> = ask(&self.primary, &["KEYS", "*"])?;
        ensure!(
            !keys.iter().any(|key| key.starts_with("leasehold:fence:")),
            "foreign grant: the workers left {keys:?} on a server of another deployment"
        );
        Ok(())
    }
}

impl Rig<'_> {
    pub fn reuse_address(&mut self, reuse: Reuse) -> Result<()> {
        // Only a client that has met our deployment can tell it from another.
        self.heal()?;
        let (Some(strangers), Some(nat)) = (&self.strangers, &self.nat) else {
            bail!("only Sentinel and Cluster have addresses to reuse");
        };
        strangers.wait_until_serving()?;
        let primary = self.deployment.keepers(self.names()[0])?[0];
        let (who, address, stranger) = self.place_of(reuse, primary, strangers)?;

        self.register.order_long_hold(TTL * 3)?;
        let mark = self.history.fault(&who, "address reused");
        let mut unheard = Vec::new();
        if let (Reuse::Primary, Deployment::Sentinel(ours)) = (reuse, &self.deployment) {
            // A server at an address that the sentinels vouch for is the primary, restarted.
            let to_sentinels = self
                .links
                .iter()
                .map(|links| &links[ours.servers().len()..]);
            unheard.extend(to_sentinels.flatten());
        }
        unheard.iter().for_each(|link| link.silence());
        nat.route(address, stranger);
        if let (Reuse::Peer(_), Deployment::Cluster(ours)) = (reuse, &self.deployment) {
            // A cluster's client asks the other nodes only when its primary gives trouble.
            let _mark = (self.history).fault(&self.deployment.label(primary), "frozen");
            ours.servers()[primary].freeze()?;
            sleep(TTL * 2);
            ours.servers()[primary].thaw()?;
        } else {
            sleep(TTL * 2);
        }
        sleep(TTL * 2);
        nat.route(address, address);
        unheard.iter().for_each(|link| link.restore());
        drop(mark);
        strangers.check_unused()
    }

    /// The label and the address of the server that is replaced, and the stranger's address.
    fn place_of(
        &self,
        reuse: Reuse,
        primary: usize,
        strangers: &Strangers,
    ) -> Result<(String, SocketAddr, SocketAddr)> {
        let index = match (reuse, &self.deployment) {
            (Reuse::Peer(number), Deployment::Sentinel(ours)) => {
                let index = number % ours.sentinels().len();
                let stranger = strangers.sentinel.as_ref().context("no other sentinel")?;
                let who = format!("sentinel {}", index + 1);
                return Ok((who, ours.sentinels()[index].addr(), stranger.addr()));
            }
            (Reuse::Peer(number), Deployment::Cluster(ours)) => {
                ours.replica_of(self.names()[number % self.names().len()])?
            }
            _ => primary,
        };
        let address = self.deployment.servers()[index].addr();
        Ok((
            self.deployment.label(index),
            address,
            strangers.primary.addr(),
        ))
    }
}
