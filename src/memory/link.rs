//! The ways to a store, and the URLs that name them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::io::DuplexStream;

use super::host::StoreHost;
use super::session::{Faults, Session};
use crate::error::Error;
use crate::runtime::Watched;

/// What each end of a connection can write before the other reads.
const BUFFER_BYTES: usize = 64 << 10;

/// A way to a [`Server`](crate::memory::Server) that fails on demand. Connect to its
/// [`url`](Self::url) instead of the server's.
///
/// Faults add up until [`restore`](Self::restore). Clones are the same link.
#[derive(Clone, Debug)]
pub struct Link(Arc<Route>);

#[derive(Debug)]
pub(crate) struct Route {
    number: u64,
    host: Arc<StoreHost>,
    faults: Arc<Watched<Faults>>,
}

fn routes() -> MutexGuard<'static, BTreeMap<u64, Weak<Route>>> {
    static ROUTES: Mutex<BTreeMap<u64, Weak<Route>>> = Mutex::new(BTreeMap::new());
    ROUTES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub(super) fn to(host: Arc<StoreHost>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let route = Arc::new(Route {
            number: NEXT.fetch_add(1, Relaxed),
            host,
            faults: Arc::default(),
        });
        routes().insert(route.number, Arc::downgrade(&route));
        Self(route)
    }

    pub(super) fn host(&self) -> &Arc<StoreHost> {
        &self.0.host
    }

    /// The URL that reaches the server over this link, for as long as a clone or a client of the
    /// link lives.
    pub fn url(&self) -> String {
        format!("memory://link-{}", self.0.number)
    }

    /// Holds back everything that the server sends for this long, in order. Requests pass at once.
    pub fn delay(&self, delay: Duration) {
        self.0.faults.modify(|faults| faults.delay = delay);
    }

    /// Lets nothing pass on any connection, old or new. They stay open, and what is sent meanwhile
    /// is lost. This is how to cut a client off.
    pub fn silence(&self) {
        self.0.faults.modify(|faults| faults.is_silent = true);
    }

    /// Closes every open connection. New ones work, so a client recovers at once.
    pub fn cut(&self) {
        self.0.faults.modify(|faults| faults.cuts += 1);
    }

    /// Ends the silence and the delay, and delivers what is being held back. A connection that lost
    /// bytes stays silent for good, as it would behind a firewall that forgot it.
    pub fn restore(&self) {
        let end = |it: &mut Faults| (it.delay, it.is_silent) = (Duration::ZERO, false);
        self.0.faults.modify(end);
    }
}

impl Route {
    /// The route that `memory://` and then `name` stands for. With no name, it leads to a new store.
    pub(crate) fn named(name: &str) -> Result<Arc<Self>, Error> {
        if name.is_empty() {
            return Ok(Link::to(Arc::default()).0);
        }
        let number = name.strip_prefix("link-").and_then(|it| it.parse().ok());
        let known = number.and_then(|number| routes().get(&number).cloned());
        known.and_then(|route| route.upgrade()).ok_or_else(|| {
            let remedy =
                "use memory:// alone, or keep the memory::Server or Link of this URL alive";
            Error::invalid("the URL names no store in this process", remedy)
        })
    }

    /// Seeds a new client's identity and random numbers, so that a test repeats.
    pub(crate) fn next_seed(&self) -> Result<u64, Error> {
        self.host.admit_client()
    }

    /// Opens a connection, which a task on the current runtime serves.
    pub(crate) fn connect(&self) -> DuplexStream {
        let (near, far) = tokio::io::duplex(BUFFER_BYTES);
        tokio::spawn(Session::serve(self.host.clone(), self.faults.clone(), far));
        near
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        routes().remove(&self.number);
    }
}
