//! What the deployments share: servers started alike, and commands to send them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{io, thread};

use redis::{FromRedisValue, InfoDict};

use super::Server;
use super::port::Port;

/// How long a deployment may take to reach a state.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server has to run a command that changes something.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server has to answer a read before it is taken to be frozen.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

/// Replicas attach at once, and show early that they are up to date.
pub(super) const REPLICATION: [&str; 4] = [
    "--repl-diskless-sync-delay",
    "0",
    "--repl-ping-replica-period",
    "1",
];

#[derive(Debug)]
pub(super) struct ServerGroup {
    pub(super) servers: Vec<Server>,
    /// Empty without TLS. With it, the plain ports stay open for the test's own commands.
    tls_ports: Vec<Port>,
}

impl ServerGroup {
    pub(super) fn start(count: usize, args: &[&str]) -> io::Result<Self> {
        let (mut servers, mut tls_ports) = (Vec::new(), Vec::new());
        for _ in 0..count {
            if !args.contains(&"--tls-cert-file") {
                servers.push(Server::start_with(args)?);
                continue;
            }
            let is_clustered = args.contains(&"--cluster-enabled");
            let port = Port::reserve(is_clustered)?;
            let number = port.addr.port().to_string();
            let mut args = args.to_vec();
            args.extend(["--tls-port", &number, "--tls-replication", "yes"]);
            if is_clustered {
                args.extend(["--tls-cluster", "yes"]);
            }
            servers.push(Server::start_with(&args)?);
            tls_ports.push(port);
        }
        Ok(Self { servers, tls_ports })
    }

    /// The port that clients and other servers use.
    pub(super) fn port(&self, index: usize) -> String {
        let tls = self.tls_ports.get(index).map(|port| port.addr);
        tls.unwrap_or(self.addr(index)).port().to_string()
    }

    pub(super) fn addr(&self, index: usize) -> SocketAddr {
        self.servers[index].addr()
    }

    pub(super) fn addrs(&self) -> impl Iterator<Item = SocketAddr> {
        self.servers.iter().map(Server::addr)
    }

    pub(super) fn url(&self, deployment: &str) -> String {
        let tls = if self.tls_ports.is_empty() { "" } else { "s" };
        let hosts = (0..self.servers.len()).map(|index| format!("127.0.0.1:{}", self.port(index)));
        let hosts = hosts.collect::<Vec<_>>().join(",");
        format!("redis{tls}+{deployment}://{hosts}")
    }
}

/// Runs a command that changes something.
pub(super) fn execute(server: SocketAddr, command: &[&str]) -> io::Result<()> {
    run(server, redis::cmd(command[0]).arg(&command[1..]))
}

pub(super) fn run<T: FromRedisValue>(server: SocketAddr, command: &redis::Cmd) -> io::Result<T> {
    query(server, command, WRITE_TIMEOUT)
}

/// Runs a command that only reads, on a server that may be down or frozen.
pub(super) fn try_read<T: FromRedisValue>(server: SocketAddr, command: &[&str]) -> Option<T> {
    let mut read = redis::cmd(command[0]);
    query(server, read.arg(&command[1..]), READ_TIMEOUT).ok()
}

fn query<T: FromRedisValue>(
    server: SocketAddr,
    command: &redis::Cmd,
    timeout: Duration,
) -> io::Result<T> {
    let attempt = || {
        let client = redis::Client::open(format!("redis://{server}"))?;
        let mut connection = client.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        command.query(&mut connection)
    };
    attempt().map_err(|error| io::Error::other(format!("{server}: {error}")))
}

/// Whether `primary` has a replica that confirms its writes.
pub(super) fn is_replicated(primary: SocketAddr) -> bool {
    let info: Option<InfoDict> = try_read(primary, &["INFO", "replication"]);
    let replica = info.and_then(|info| info.get::<String>("slave0"));
    replica.is_some_and(|state| state.contains("state=online") && !state.contains("offset=0,"))
}

pub(super) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> io::Result<T> {
    let started = Instant::now();
    while started.elapsed() < WAIT_TIMEOUT {
        if let Some(found) = probe() {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(50));
    }
    let message = format!("waited {WAIT_TIMEOUT:?} for {what}");
    Err(io::Error::new(io::ErrorKind::TimedOut, message))
}
