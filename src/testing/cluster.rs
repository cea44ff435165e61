//! A cluster of three shards, each with a replica.

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::Server;
use super::group::{REPLICATION, ServerGroup, execute, is_replicated, run, try_read, wait_for};

const SLOTS: usize = 16_384;
const SHARDS: usize = 3;
/// How long a replica tries to carry out `CLUSTER FAILOVER`.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(5);

#[rustfmt::skip]
const SETTINGS: [&str; 10] = [
    "--cluster-enabled", "yes",
    "--cluster-node-timeout", "2000",
    // A shard that is down leaves the others serving.
    "--cluster-require-full-coverage", "no",
    // A replica stays with its shard, and takes over however long it was cut off.
    "--cluster-allow-replica-migration", "no",
    "--cluster-replica-validity-factor", "0",
];

/// A cluster of three primaries and three replicas, all private [`Server`]s.
///
/// A replica takes over about 4 s after its primary is killed or frozen. A shard is named by any
/// key that it serves: a lock's key is the client's prefix followed by its name. Every method
/// blocks, and one that waits for a state fails with [`io::ErrorKind::TimedOut`] after a minute.
///
/// ```
/// let cluster = leasehold::testing::Cluster::start()?;
/// let before = cluster.primary_of("job")?;
/// cluster.begin_move("job")?.finish()?;
/// assert_ne!(cluster.primary_of("job")?, before);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Cluster {
    group: ServerGroup,
    ids: Vec<String>,
}

/// A line of `CLUSTER NODES`.
#[derive(PartialEq)]
struct NodeView {
    replica_of: Option<usize>,
    is_failing: bool,
    slots: Vec<RangeInclusive<u16>>,
}

impl Cluster {
    /// Starts the servers, and returns once they are ready for a failover.
    pub fn start() -> io::Result<Self> {
        Self::start_with(&[])
    }

    /// Like [`start`](Self::start), with more arguments for each server. They must leave the
    /// default user without a password. With `--tls-cert-file` among them, each server gets a TLS
    /// port as well, which the URL and the other servers then use.
    pub fn start_with(args: &[&str]) -> io::Result<Self> {
        let group = ServerGroup::start(2 * SHARDS, &[&SETTINGS[..], &REPLICATION, args].concat())?;
        let mut ids = Vec::new();
        for (index, server) in group.addrs().enumerate() {
            ids.push(run(server, redis::cmd("CLUSTER").arg("MYID"))?);
            let epoch = (index + 1).to_string();
            execute(server, &["CLUSTER", "SET-CONFIG-EPOCH", &epoch])?;
            if index < SHARDS {
                let slots: Vec<_> =
                    (index * SLOTS / SHARDS..(index + 1) * SLOTS / SHARDS).collect();
                run::<()>(server, redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots))?;
            }
            for earlier in 0..index {
                let port = group.port(earlier);
                execute(server, &["CLUSTER", "MEET", "127.0.0.1", &port])?;
            }
        }
        let cluster = Self { group, ids };
        for (primary, replica) in cluster.ids.iter().zip(cluster.group.addrs().skip(SHARDS)) {
            let follow = || execute(replica, &["CLUSTER", "REPLICATE", primary]).ok();
            wait_for("a replica to meet its primary", follow)?;
        }
        cluster.settle()?;
        Ok(cluster)
    }

    /// `redis+cluster://` and the six addresses, without credentials.
    pub fn url(&self) -> String {
        self.group.url("cluster")
    }

    /// The servers, in the order of the URL. The first three start as the primaries.
    pub fn servers(&self) -> &[Server] {
        &self.group.servers
    }

    /// The servers, to kill or restart.
    pub fn servers_mut(&mut self) -> &mut [Server] {
        &mut self.group.servers
    }

    /// The index in [`servers`](Self::servers) of the primary that serves `key`, once the servers
    /// that answer agree.
    pub fn primary_of(&self, key: &str) -> io::Result<usize> {
        let slot = self.slot_of(key)?;
        wait_for("the servers to agree", || self.agreed_owner(slot))
    }

    /// The index in [`servers`](Self::servers) of the replica in `key`'s shard.
    pub fn replica_of(&self, key: &str) -> io::Result<usize> {
        let primary = Some(self.primary_of(key)?);
        wait_for("the shard to have a replica", || {
            let view = self.views().next()?;
            view.iter().position(|node| node.replica_of == primary)
        })
    }

    /// Has the primary and the replica of `key`'s shard change places, which loses no write, and
    /// returns once they have.
    pub fn fail_over(&self, key: &str) -> io::Result<()> {
        let (slot, replica) = (self.slot_of(key)?, self.replica_of(key)?);
        let request = || execute(self.group.addr(replica), &["CLUSTER", "FAILOVER"]);
        request()?;
        let mut requested = Instant::now();
        wait_for("a failover", || {
            // A replica that has just held an election may not hold another until the request has
            // timed out. One that has won meanwhile refuses the next request.
            if requested.elapsed() > FAILOVER_TIMEOUT {
                let _ = request();
                requested = Instant::now();
            }
            (self.agreed_owner(slot)? == replica).then_some(())
        })
    }

    /// Starts to move `key`'s slot to another shard.
    pub fn begin_move(&self, key: &str) -> io::Result<SlotMove<'_>> {
        let (slot, from) = (self.slot_of(key)?, self.primary_of(key)?);
        let to = wait_for("another primary", || {
            let view = self.views().next()?;
            let mut others = (1..view.len()).map(|step| (from + step) % view.len());
            others.find(|&index| !view[index].slots.is_empty() && !view[index].is_failing)
        })?;
        let moving = SlotMove {
            cluster: self,
            slot,
            from,
            to,
        };
        moving.set_slot(to, "IMPORTING", from)?;
        moving.set_slot(from, "MIGRATING", to)?;
        Ok(moving)
    }

    /// Waits until all six servers agree and every primary has its replica, so that another
    /// failover can succeed. Every server must be running.
    pub fn settle(&self) -> io::Result<()> {
        let is_up = |server| {
            try_read::<String>(server, &["CLUSTER", "INFO"])
                .is_some_and(|info| info.contains("cluster_state:ok"))
        };
        wait_for("the cluster to settle", || {
            let view = self.view(self.group.addr(0))?;
            let primaries: Vec<_> = view.iter().filter_map(|node| node.replica_of).collect();
            let is_healthy = primaries.len() == SHARDS
                && view.iter().all(|node| !node.is_failing)
                && (primaries.iter()).all(|&index| is_replicated(self.group.addr(index)));
            let agrees = |server| is_up(server) && self.view(server).as_ref() == Some(&view);
            (is_healthy && self.group.addrs().all(agrees)).then_some(())
        })
    }

    fn slot_of(&self, key: &str) -> io::Result<u16> {
        wait_for("a server to answer", || {
            (self.group.addrs()).find_map(|server| try_read(server, &["CLUSTER", "KEYSLOT", key]))
        })
    }

    fn agreed_owner(&self, slot: u16) -> Option<usize> {
        let serves = |node: &NodeView| node.slots.iter().any(|range| range.contains(&slot));
        let mut owners = self.views().map(|view| view.iter().position(serves));
        owners.next().filter(|&first| owners.all(|o| o == first))?
    }

    fn views(&self) -> impl Iterator<Item = Vec<NodeView>> {
        self.group.addrs().filter_map(|server| self.view(server))
    }

    /// What one server believes of each, if it answers and knows them all.
    fn view(&self, server: SocketAddr) -> Option<Vec<NodeView>> {
        let table: String = try_read(server, &["CLUSTER", "NODES"])?;
        let read = |id: &String| {
            let line = table.lines().find(|line| line.starts_with(id))?;
            let words: Vec<_> = line.split(' ').collect();
            let ranges = words.get(8..)?.iter().filter_map(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                Some(first.parse().ok()?..=last.parse().ok()?)
            });
            Some(NodeView {
                replica_of: self.ids.iter().position(|id| id == words[3]),
                is_failing: words[2].split(',').any(|flag| flag.starts_with("fail")),
                slots: ranges.collect(),
            })
        };
        self.ids.iter().map(read).collect()
    }
}

/// A slot on its way from one shard to another. Made by [`Cluster::begin_move`].
#[derive(Debug)]
#[must_use = "the slot stays half moved until this is finished"]
pub struct SlotMove<'a> {
    cluster: &'a Cluster,
    slot: u16,
    from: usize,
    to: usize,
}

impl SlotMove<'_> {
    /// Moves one of the slot's keys, if it exists. The old shard still owns the slot.
    pub fn carry(&self, key: impl AsRef<[u8]>) -> io::Result<()> {
        let group = &self.cluster.group;
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg("127.0.0.1").arg(group.port(self.to));
        migrate.arg(key.as_ref()).arg(0).arg(5000);
        run(group.addr(self.from), &migrate)
    }

    /// Moves the remaining keys and hands the slot over. Returns once the servers agree on that.
    pub fn finish(self) -> io::Result<()> {
        let mut list = redis::cmd("CLUSTER");
        list.arg("GETKEYSINSLOT").arg(self.slot).arg(100);
        loop {
            let keys: Vec<Vec<u8>> = run(self.cluster.group.addr(self.from), &list)?;
            if keys.is_empty() {
                break;
            }
            keys.iter().try_for_each(|key| self.carry(key))?;
        }
        self.set_slot(self.to, "NODE", self.to)?;
        self.set_slot(self.from, "NODE", self.to)?;
        wait_for("the slot to change hands", || {
            (self.cluster.agreed_owner(self.slot)? == self.to).then_some(())
        })
    }

    fn set_slot(&self, server: usize, state: &str, other: usize) -> io::Result<()> {
        let (slot, id) = (self.slot.to_string(), &self.cluster.ids[other]);
        let server = self.cluster.group.addr(server);
        execute(server, &["CLUSTER", "SETSLOT", &slot, state, id])
    }
}
