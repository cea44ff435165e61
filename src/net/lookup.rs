//! Looks up host names on the runtime's blocking threads.
//!
//! 1. A look-up cannot be stopped once it runs. So each host has only so many, and one whose
//!    look-ups hang keeps no other waiting.
//! 2. One that is abandoned before it starts never runs. So those of an outage do not pile up in
//!    front of the one that would end it.
//! 3. An answer goes to all who are waiting for one, and is not kept for those who ask later.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// One may hang from an outage while the other ends it.
const PER_HOST: usize = 2;
/// A cluster's host names can change for as long as the client lives. Beyond this many, the one that
/// has gone longest without a look-up is forgotten.
const MAX_HOSTS: usize = 1024;

/// The addresses have no port. Unlike an `IpAddr`, they keep the scope of a link-local one.
type LookUp = Arc<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// The host names that a client has dialled.
pub(super) struct Hosts {
    look_up: LookUp,
    known: Mutex<HashMap<String, (Arc<Host>, Instant)>>,
}

impl Default for Hosts {
    fn default() -> Self {
        Self::new(|name| Ok((name, 0).to_socket_addrs()?.collect()))
    }
}

impl Hosts {
    pub(super) fn new(
        look_up: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        let (look_up, known) = (Arc::new(look_up), Mutex::default());
        Self { look_up, known }
    }

    pub(super) fn get(&self, name: &str) -> Arc<Host> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let host = known.remove(name).map(|it| it.0).unwrap_or_else(|| {
            Arc::new(Host {
                name: name.to_owned(),
                look_up: self.look_up.clone(),
                turns: Arc::new(Semaphore::new(PER_HOST)),
                answers: watch::Sender::default(),
                memory: Mutex::default(),
            })
        });
        if known.len() >= MAX_HOSTS {
            let oldest = known.values().map(|it| it.1).min();
            known.retain(|_, it| Some(it.1) != oldest);
        }
        known.insert(name.to_owned(), (host.clone(), Instant::now()));
        host
    }
}

pub(super) struct Host {
    name: String,
    look_up: LookUp,
    turns: Arc<Semaphore>,
    answers: watch::Sender<Vec<SocketAddr>>,
    memory: Mutex<HostMemory>,
}

#[derive(Default)]
pub(super) struct HostMemory {
    /// The address that last took a connection, unless an answer since has left it out.
    pub(super) last_good: Option<SocketAddr>,
    /// The server process that last answered on each port.
    pub(super) processes: HashMap<u16, Arc<str>>,
    /// Since when look-ups have run without one ending.
    pub(super) silent_since: Option<Instant>,
}

impl Host {
    pub(super) fn memory(&self) -> MutexGuard<'_, HostMemory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next answer to arrive, or the failure of this call's own look-up.
    pub(super) async fn addresses(self: Arc<Self>) -> io::Result<Vec<SocketAddr>> {
        let mut answers = self.answers.subscribe();
        let own = async {
            let (turn, host) = (self.turns.clone().acquire_owned().await, self.clone());
            let task = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                host.ask()
            });
            AbortOnDropHandle::new(task).await?
        };
        tokio::select! {
            biased;
            _ = answers.changed() => {}
            result = own => result?,
        }
        Ok(self.answers.borrow().clone())
    }

    fn ask(&self) -> io::Result<()> {
        self.memory().silent_since.get_or_insert_with(Instant::now);
        let answer = (self.look_up)(&self.name);
        let mut memory = self.memory();
        memory.silent_since = None;
        let answer = answer?;
        memory.last_good.take_if(|it| !answer.contains(it));
        self.answers.send_replace(answer);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use tokio::sync::{RwLock, mpsc};
    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(8);

    #[test]
    fn a_host_whose_look_ups_hang_takes_only_its_share_of_the_threads() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().max_blocking_threads(PER_HOST + 1);
        runtime.build().unwrap().block_on(async {
            let dns = Arc::new(RwLock::new(()));
            let outage = dns.clone().write_owned().await;
            let (report, mut started) = mpsc::unbounded_channel();
            let hosts = Hosts::new(move |name| {
                if name == "sick" {
                    report.send(()).unwrap();
                    drop(dns.blocking_read());
                }
                Ok(Vec::new())
            });
            for attempt in 0..PER_HOST + 3 {
                let time = Duration::from_millis(if attempt < PER_HOST { 8000 } else { 50 });
                tokio::select! {
                    _ = hosts.get("sick").addresses() => panic!("it should hang"),
                    start = timeout(time, started.recv()) => {
                        assert_eq!(start.is_ok(), attempt < PER_HOST);
                    }
                }
            }

            let answer = |host| timeout(PATIENCE, hosts.get(host).addresses());
            answer("healthy").await.unwrap().unwrap();
            drop(outage);
            let turns = hosts.get("sick").turns.clone();
            let all_ended = timeout(PATIENCE, turns.acquire_many(PER_HOST as u32));
            drop(all_ended.await.unwrap());
            assert!(started.is_empty(), "an abandoned look-up ran");
            answer("sick").await.unwrap().unwrap();
        });
    }

    #[tokio::test]
    async fn a_look_up_that_hangs_takes_the_answer_of_a_later_one() {
        let (dns, calls) = (Arc::new(RwLock::new(())), AtomicUsize::new(0));
        let _outage = dns.clone().write_owned().await;
        let hosts = Hosts::new(move |_| {
            if calls.fetch_add(1, SeqCst) == 0 {
                drop(dns.blocking_read());
            }
            Ok(vec![([127, 0, 0, 1], 0).into()])
        });

        let ask = || hosts.get("db").addresses();
        let both = timeout(PATIENCE, futures_util::future::try_join(ask(), ask()));

        let (first, second) = both.await.unwrap().unwrap();
        assert_eq!((first.len(), second.len()), (1, 1));
    }
}
