//! What all the caches of one client share.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use fastrand::Rng;

use super::single_flight::SingleFlight;
use crate::error::Error;
use crate::protocol::{CacheEntry, Keyspace};
use crate::runtime::Watchdog;

/// What the leader of a load gives its followers. Each decodes for itself, so values need not be
/// `Clone`.
#[derive(Clone)]
pub(super) enum LoadResult {
    Loaded(Option<Arc<[u8]>>),
    Found(CacheEntry),
    LoaderFailed(Arc<dyn Any + Send + Sync>),
    Failed(Error),
}

pub(crate) struct CacheClient {
    pub(super) watchdog: Arc<Watchdog>,
    pub(super) keyspace: Arc<Keyspace>,
    pub(super) reads: Arc<SingleFlight<Result<Option<CacheEntry>, Error>>>,
    pub(super) loads: Arc<SingleFlight<LoadResult>>,
    /// Loads without a claim. No invalidation can revoke them, so they are only for callers that
    /// have found the server unavailable.
    pub(super) direct_loads: Arc<SingleFlight<LoadResult>>,
    /// Nobody waits for these: they only keep a second task from being spawned.
    pub(super) refreshes: Arc<SingleFlight<()>>,
    rng: Mutex<Rng>,
}

impl CacheClient {
    pub(crate) fn new(watchdog: Arc<Watchdog>, keyspace: Arc<Keyspace>, rng: Rng) -> Arc<Self> {
        Arc::new(Self {
            watchdog,
            keyspace,
            reads: Arc::default(),
            loads: Arc::default(),
            direct_loads: Arc::default(),
            refreshes: Arc::default(),
            rng: Mutex::new(rng),
        })
    }

    /// A random number from 0 to 1.
    pub(super) fn draw(&self) -> f64 {
        (self.rng.lock().unwrap_or_else(PoisonError::into_inner)).f64()
    }
}
