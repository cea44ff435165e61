//! Failovers and slot moves, and what each excuses.
//!
//! | | Without `min_replicas` | With it |
//! |---|---|---|
//! | A slot moves, or a cluster's planned failover | Nothing | Nothing |
//! | The primary is killed or frozen | One removal of each of its keys | Nothing |
//! | Sentinel's planned failover | A split, until the workers have left the old primary | Nothing |
//! | A cluster's deposed primary thaws | A split, until it follows its successor | Nothing |
//!
//! A removal stands for the grants and renewals that the replica never got. With `min_replicas`
//! none of those counted, and a deposed primary has no replica left to confirm any more.
//!
//! Nothing excuses a falling token or a lost update: the servers share one clock.

use std::thread::sleep;

use anyhow::{Result, bail};
use leasehold::testing::Fault;

use crate::deployment::{Deployment, ask, clients, service};
use crate::register::Order;
use crate::rig::Rig;
use crate::round::{Change, Upheaval};
use crate::{LONG_TTL, TTL, wait_until};

/// Failovers happen only when the run says so. One that a stall of the machine had caused would
/// have no excuse on record.
pub fn allow_failover(deployment: &Deployment, allowed: bool) -> Result<()> {
    match deployment {
        Deployment::Sentinel(sentinel) => {
            let service = &service(sentinel);
            let ms = if allowed { "1500" } else { "600000" };
            let command = ["SENTINEL", "SET", service, "down-after-milliseconds", ms];
            sentinel
                .sentinels()
                .iter()
                .try_for_each(|at| ask(at, &command))
        }
        Deployment::Cluster(cluster) => {
            let refuse = if allowed { "no" } else { "yes" };
            let command = ["CONFIG", "SET", "cluster-replica-no-failover", refuse];
            cluster
                .servers()
                .iter()
                .try_for_each(|at| ask(at, &command))
        }
        Deployment::Single(_) | Deployment::Quorum(_) => Ok(()),
    }
}

impl Rig<'_> {
    pub fn upheaval(&mut self, upheaval: Upheaval) -> Result<()> {
        // A connection that a silence has left dead would stay on the old primary for good.
        self.heal()?;
        if upheaval.long_leases {
            self.register.announce(Order::OutlastAFailover)?;
            // The first may be served by requests from before the order.
            self.settle()?;
            self.settle()?;
        }
        let old = self.deployment.keepers(self.names()[0])?[0];
        match upheaval.change {
            Change::MoveSlot => self.move_slot(old, upheaval)?,
            Change::Planned => self.fail_over(old, upheaval)?,
            Change::Kill | Change::Freeze => self.lose_primary(old, upheaval)?,
        }
        self.register.announce(Order::Work)?;
        self.deployment.settle()?;
        self.settle()
    }

    fn move_slot(&mut self, old: usize, upheaval: Upheaval) -> Result<()> {
        if upheaval.long_hold {
            self.register.order_long_hold(TTL * 3)?;
        }
        let Deployment::Cluster(cluster) = &self.deployment else {
            bail!("only a cluster has slots");
        };
        let name = self.names()[0];
        let _mark = self
            .history
            .fault(&self.deployment.label(old), "slot moves");
        let moving = cluster.begin_move(name)?;
        sleep(TTL * 2 / 3);
        moving.carry(name)?;
        sleep(TTL * 2 / 3);
        Ok(moving.finish()?)
    }

    fn fail_over(&mut self, old: usize, upheaval: Upheaval) -> Result<()> {
        if upheaval.long_hold {
            self.register.order_long_hold(TTL * 4)?;
        }
        let what = "planned failover";
        match &self.deployment {
            Deployment::Cluster(cluster) => {
                let _mark = self.history.fault(&self.deployment.label(old), what);
                Ok(cluster.fail_over(self.names()[0])?)
            }
            Deployment::Sentinel(sentinel) => {
                let _mark = self.split(old, what);
                sentinel.fail_over()?;
                wait_until("the workers leave the old primary", || {
                    Ok(clients(&sentinel.servers()[old])?.is_empty().then_some(()))
                })?;
                self.demote(old)
            }
            _ => bail!("there is no replica to fail over to"),
        }
    }

    fn lose_primary(&mut self, old: usize, upheaval: Upheaval) -> Result<()> {
        let (name, is_kill) = (self.names()[0], upheaval.change == Change::Kill);
        let replica = match &self.deployment {
            Deployment::Cluster(cluster) => cluster.replica_of(name)?,
            _ => 1 - old,
        };
        let (who, what) = (
            self.deployment.label(old),
            if is_kill { "killed" } else { "frozen" },
        );
        let mut marks = Vec::new();
        for name in self.names() {
            if self.scenario.min_replicas == 0 && self.deployment.keepers(name)? == [old] {
                marks.push(self.history.removal(&who, what, name));
            }
        }
        marks.extend(marks.is_empty().then(|| self.history.fault(&who, what)));
        if upheaval.long_hold && !upheaval.lag {
            self.register.order_long_hold(LONG_TTL * 2 / 3)?;
        }
        allow_failover(&self.deployment, true)?;

        // On loopback a replica has every write at once, unless it is cut off first.
        let lag = upheaval.lag.then(|| {
            self.history
                .fault(&self.deployment.label(replica), "cut off")
        });
        let servers = self.deployment.servers_mut();
        if lag.is_some() {
            servers[replica].freeze()?;
            ask::<()>(&servers[old], &["CLIENT", "KILL", "TYPE", "replica"])?;
            if upheaval.long_hold {
                self.register.offer_long_hold(LONG_TTL * 2 / 3)?;
            }
            sleep(TTL / 2);
        }
        if is_kill {
            servers[old].kill()?
        } else {
            servers[old].freeze()?
        }
        servers[replica].thaw()?;
        drop(lag);
        wait_until("the replica is promoted", || {
            Ok((self.deployment.keepers(name)? == [replica]).then_some(()))
        })?;
        // Without its replica back, the new primary can grant nothing under `min_replicas`.
        if self.scenario.min_replicas == 0 {
            self.settle()?;
        }
        drop(marks);

        let may_be_asked = !is_kill && matches!(self.deployment, Deployment::Cluster(_));
        let _mark = may_be_asked.then(|| self.split(old, "thawed"));
        let server = &mut self.deployment.servers_mut()[old];
        if is_kill {
            server.restart()?
        } else {
            server.thaw()?
        }
        allow_failover(&self.deployment, false)?;
        self.demote(old)?;
        self.deployment.settle()
    }

    /// Does what the sentinels would do only 10 s later.
    fn demote(&self, old: usize) -> Result<()> {
        let Deployment::Sentinel(sentinel) = &self.deployment else {
            return Ok(());
        };
        let port = sentinel.servers()[1 - old].addr().port().to_string();
        ask(&sentinel.servers()[old], &["REPLICAOF", "127.0.0.1", &port])
    }

    fn split(&self, old: usize, what: &str) -> Fault {
        let who = self.deployment.label(old);
        match self.scenario.min_replicas {
            0 => self.history.split(&who, what),
            _ => self.history.fault(&who, what),
        }
    }
}
