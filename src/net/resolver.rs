//! Looks up host names on the runtime's blocking threads.
//!
//! 1. A look-up cannot be stopped once it runs. So each host has only so many, and one whose
//!    look-ups hang keeps no other waiting.
//! 2. One that is abandoned before it starts never runs. So those of an outage do not pile up in
//!    front of the one that would end it.
//! 3. No answer is kept: an old address may lead to another server by now.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

/// One may hang from an outage while the other ends it.
const PER_HOST: usize = 2;

#[derive(Clone, Default)]
pub(super) struct Resolver(Arc<Mutex<HashMap<String, Arc<Semaphore>>>>);

impl Resolver {
    pub(super) async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        TcpStream::connect(&*self.look_up(host, port).await?).await
    }

    async fn look_up(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return Ok(vec![(address, port).into()]);
        }
        let name = (host.to_owned(), port);
        let addresses = self.in_turn(host, move || name.to_socket_addrs());
        Ok(addresses.await??.collect())
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        host: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let turn = self.turns(host).acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        Ok(AbortOnDropHandle::new(task).await?)
    }

    fn turns(&self, host: &str) -> Arc<Semaphore> {
        let mut hosts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // A cluster's host names can change for as long as the client lives.
        hosts.retain(|_, turns| Arc::strong_count(turns) > 1);
        let turns = hosts.entry(host.to_owned());
        (turns.or_insert_with(|| Arc::new(Semaphore::new(PER_HOST)))).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::{RwLock, mpsc};
    use tokio::time::timeout;

    use super::*;

    #[test]
    fn a_host_whose_look_ups_hang_takes_only_its_share_of_the_threads() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().max_blocking_threads(PER_HOST + 1);
        runtime.build().unwrap().block_on(async {
            let (resolver, dns) = (Resolver::default(), Arc::new(RwLock::new(())));
            let (outage, (report, mut started)) = (dns.write().await, mpsc::unbounded_channel());
            for attempt in 0..PER_HOST + 3 {
                let (dns, report) = (dns.clone(), report.clone());
                let hang = move || {
                    report.send(()).unwrap();
                    drop(dns.blocking_read());
                };
                let time = Duration::from_millis(if attempt < PER_HOST { 8000 } else { 50 });
                tokio::select! {
                    _ = resolver.in_turn("sick", hang) => panic!("it should hang"),
                    start = timeout(time, started.recv()) => {
                        assert_eq!(start.is_ok(), attempt < PER_HOST);
                    }
                }
            }

            let answer = |host| timeout(Duration::from_secs(8), resolver.in_turn(host, || ()));
            answer("healthy").await.unwrap().unwrap();
            drop(outage);
            answer("sick").await.unwrap().unwrap();
            assert!(started.is_empty(), "an abandoned look-up ran");
        });
    }
}
