//! Finds an address of a host that takes a connection.
//!
//! 1. Every connection begins with a look-up, since an old address may lead to another server by now.
//! 2. The addresses are tried in the answer's order, each a little after the one before. One that
//!    takes the connection is not left for being slow, since the next may be another server.
//! 3. If the look-up fails or is slow, the address that worked last is tried without it. That counts
//!    only if the same process is still there, and only until an answer leaves the address out.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::lookup::{Host, Hosts};
use super::reserve::{Reserve, Reserves, new_socket};
use super::tcp::HostStream;
use crate::error::is_out_of_descriptors;

/// The longest until every address of a host is being tried.
const LONGEST_STAGGER: Duration = Duration::from_millis(100);
/// How long a look-up may take before the last good address is tried, unless a dialer says.
const DEFAULT_PATIENCE: Duration = Duration::from_millis(250);
/// How often a connection to an unconfirmed address repeats a look-up that fails.
const CONFIRMATION_RETRY: Duration = Duration::from_millis(250);

type PendingLookUp = BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

/// Its clones share what they learn.
#[derive(Clone, Default)]
pub(super) struct Resolver {
    hosts: Arc<Hosts>,
    reserves: Reserves,
    reserve: Option<Arc<Reserve>>,
    /// How long to wait for a look-up or an address before trying another way too.
    pub(super) patience: Option<Duration>,
}

impl Resolver {
    /// Has this one and its later clones keep spare sockets, once they have connected.
    pub(super) fn keep_spares(&mut self) {
        self.reserve = Some(self.reserves.add());
    }

    pub(super) async fn connect(&self, host: &str, port: u16) -> io::Result<HostStream> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.open((address, 0).into(), port).await;
        }
        let host = self.hosts.get(host);
        let mut answer = host.clone().addresses().boxed();
        let patience = self.patience.unwrap_or(DEFAULT_PATIENCE);
        let slow_at = host.memory().silent_since.unwrap_or_else(Instant::now) + patience;
        let without_answer = async {
            sleep_until(slow_at).await;
            self.open_last_good(&host, port).await
        };
        let (address, mut stream) = tokio::select! {
            biased;
            result = &mut answer => match result {
                Ok(addresses) => return self.open_any(&host, addresses, port, patience).await,
                Err(error) => {
                    answer = ask_again(host.clone());
                    let opened = self.open_last_good(&host, port).await;
                    opened.ok_or_else(|| explain_failed_look_up(error))?
                }
            },
            Some(opened) = without_answer => opened,
        };
        stream.confirmation = Some(confirm(host, address, answer).boxed());
        Ok(stream)
    }

    /// Remembers the `process` at this host and port, and says whether it is the one from before.
    /// One that was reached without a look-up is not remembered, since it may be a stranger.
    pub(super) fn recognises(
        &self,
        (host, port): (&str, u16),
        process: Option<&Arc<str>>,
        was_looked_up: bool,
    ) -> bool {
        let host = self.hosts.get(host);
        let processes = &mut host.memory().processes;
        let is_known = process.is_some() && processes.get(&port) == process;
        if was_looked_up {
            processes.remove(&port);
            processes.extend(process.map(|it| (port, it.clone())));
        }
        is_known
    }

    async fn open_last_good(&self, host: &Host, port: u16) -> Option<(SocketAddr, HostStream)> {
        let address = host.memory().last_good?;
        Some((address, self.open(address, port).await.ok()?))
    }

    async fn open_any(
        &self,
        host: &Host,
        addresses: Vec<SocketAddr>,
        port: u16,
        patience: Duration,
    ) -> io::Result<HostStream> {
        let stagger = patience.min(LONGEST_STAGGER) / (addresses.len().max(2) - 1) as u32;
        let (mut untried, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
        let mut failure = io::Error::new(io::ErrorKind::NotFound, "the host has no address");
        loop {
            let attempt = |address| self.open(address, port).map(move |it| (address, it));
            attempts.extend(untried.next().map(attempt));
            tokio::select! {
                biased;
                ended = attempts.next() => match ended {
                    Some((address, Ok(stream))) => {
                        host.memory().last_good = Some(address);
                        return Ok(stream);
                    }
                    Some((_, Err(error))) => failure = error,
                    None => return Err(failure),
                },
                () = sleep(stagger), if untried.len() > 0 => {}
            }
        }
    }

    async fn open(&self, mut address: SocketAddr, port: u16) -> io::Result<HostStream> {
        address.set_port(port);
        let (refill, is_ipv6) = (self.reserves.refill(), address.is_ipv6());
        let spare = || self.reserve.as_ref()?.take(is_ipv6);
        let socket = new_socket(is_ipv6).or_else(|error| spare().ok_or(error))?;
        let stream = socket.connect(address).await?;
        self.reserve.iter().for_each(|it| it.keep_for(is_ipv6));
        Ok(HostStream::new(stream, refill))
    }
}

fn ask_again(host: Arc<Host>) -> PendingLookUp {
    sleep(CONFIRMATION_RETRY)
        .then(|()| host.addresses())
        .boxed()
}

async fn confirm(host: Arc<Host>, address: SocketAddr, mut answer: PendingLookUp) -> bool {
    loop {
        match answer.await {
            Ok(addresses) => return addresses.contains(&address),
            Err(_) => answer = ask_again(host.clone()),
        }
    }
}

/// A look-up that can open no file or socket may say that the name does not exist.
fn explain_failed_look_up(error: io::Error) -> io::Error {
    let shortage = new_socket(false).err().filter(is_out_of_descriptors);
    shortage.unwrap_or(error)
}

#[cfg(all(test, target_os = "linux"))]
mod tests;
