//! A primary and its replica, watched by sentinels.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;

use super::Server;
use super::group::{REPLICATION, ServerGroup, execute, is_replicated, try_read, wait_for};

const SERVICE: &str = "leasehold";

type SentinelFields = HashMap<String, String>;

/// A primary, a replica and three sentinels, all private [`Server`]s.
///
/// The sentinels replace a primary about 3 s after it is killed or frozen. Every method blocks, and
/// one that waits for a state fails with [`io::ErrorKind::TimedOut`] after a minute.
///
/// ```
/// let sentinel = leasehold::testing::Sentinel::start()?;
/// let before = sentinel.primary()?;
/// sentinel.fail_over()?;
/// assert_ne!(sentinel.primary()?, before);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Sentinel {
    sentinels: ServerGroup,
    data: ServerGroup,
}

impl Sentinel {
    /// Starts the servers, and returns once they are ready for a failover.
    pub fn start() -> io::Result<Self> {
        Self::start_with(&[])
    }

    /// Like [`start`](Self::start), with more arguments for the primary and the replica. They must
    /// leave the default user without a password.
    ///
    /// The sentinels get those that start with `--tls-`. With `--tls-cert-file` among them, every
    /// server gets a TLS port as well, which the URL and the other servers then use.
    pub fn start_with(args: &[&str]) -> io::Result<Self> {
        let data = ServerGroup::start(2, &[&REPLICATION, args].concat())?;
        let port = data.port(0);
        // Not an argument, which would make it a replica again at every restart.
        execute(data.addr(1), &["REPLICAOF", "127.0.0.1", &port])?;
        execute(data.addr(1), &["CONFIG", "REWRITE"])?;

        let tls = args.windows(2).filter(|pair| pair[0].starts_with("--tls-"));
        let args: Vec<_> = tls.flatten().copied().chain(["--sentinel"]).collect();
        let sentinels = ServerGroup::start(3, &args)?;
        // A sentinel that finds no replica at first looks again only after 10 s.
        wait_for("the replica", || is_replicated(data.addr(0)).then_some(()))?;
        for sentinel in sentinels.addrs() {
            let monitor = ["SENTINEL", "MONITOR", SERVICE, "127.0.0.1", &port, "2"];
            execute(sentinel, &monitor)?;
            for (setting, ms) in [
                ("down-after-milliseconds", "1500"),
                ("failover-timeout", "3000"),
            ] {
                execute(sentinel, &["SENTINEL", "SET", SERVICE, setting, ms])?;
            }
        }
        let started = Self { sentinels, data };
        started.settle()?;
        Ok(started)
    }

    /// `redis+sentinel://`, the sentinels' addresses and the service, without credentials.
    pub fn url(&self) -> String {
        format!("{}/{SERVICE}", self.sentinels.url("sentinel"))
    }

    /// The two servers that hold data. The first starts as the primary.
    pub fn servers(&self) -> &[Server] {
        &self.data.servers
    }

    /// The servers that hold data, to kill or restart.
    pub fn servers_mut(&mut self) -> &mut [Server] {
        &mut self.data.servers
    }

    /// The sentinels, in the order of the URL.
    pub fn sentinels(&self) -> &[Server] {
        &self.sentinels.servers
    }

    /// The sentinels, to kill or restart.
    pub fn sentinels_mut(&mut self) -> &mut [Server] {
        &mut self.sentinels.servers
    }

    /// The primary's index in [`servers`](Self::servers), once the sentinels that answer agree.
    pub fn primary(&self) -> io::Result<usize> {
        wait_for("the sentinels to agree", || self.agreed_primary())
    }

    /// Has a sentinel promote the replica, and returns once the sentinels name it.
    ///
    /// The old primary goes on taking writes, which are lost, for about 10 s more.
    pub fn fail_over(&self) -> io::Result<()> {
        let old = self.primary()?;
        wait_for("a failover", || {
            let named = self.agreed_primary()?;
            if named == old {
                // Refused while one is under way. Only one sentinel is asked, or two would compete.
                let mut sentinels = self.sentinels.addrs();
                let leader = sentinels.find(|&at| self.primary_known_to(at).is_some())?;
                let _ = execute(leader, &["SENTINEL", "FAILOVER", SERVICE]);
            }
            (named != old).then_some(())
        })
    }

    /// Waits until the replica follows the primary and all three sentinels know it, so that another
    /// failover can succeed. Every server must be running. After a failover this takes about 20 s.
    pub fn settle(&self) -> io::Result<()> {
        let is_ready = |sentinel| {
            let list =
                |what| try_read::<Vec<SentinelFields>>(sentinel, &["SENTINEL", what, SERVICE]);
            let (peers, replicas) = (list("SENTINELS")?, list("REPLICAS")?);
            let replica = replicas.first()?;
            let is_linked = replica.get("master-link-status")? == "ok";
            Some(peers.len() == 2 && replica.get("flags")? == "slave" && is_linked)
        };
        wait_for("the replica and the sentinels to settle", || {
            let primary = self.data.addr(self.agreed_primary()?);
            let mut sentinels = self.sentinels.addrs();
            (is_replicated(primary) && sentinels.all(|at| is_ready(at) == Some(true))).then_some(())
        })
    }

    fn agreed_primary(&self) -> Option<usize> {
        let sentinels = self.sentinels.addrs();
        let mut named = sentinels.filter_map(|at| self.primary_known_to(at));
        named.next().filter(|&first| named.all(|n| n == first))
    }

    fn primary_known_to(&self, sentinel: SocketAddr) -> Option<usize> {
        let command = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
        let (_, port): (String, String) = try_read(sentinel, &command)?;
        (0..2).find(|&index| self.data.port(index) == port)
    }
}
