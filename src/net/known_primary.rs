//! The primary that a client has been using under Sentinel.
//!
//! Another process at its address is the primary only if the sentinels still name that address.
//! Otherwise they may have failed over unheard, and it is an unrelated server or a deposed one.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use redis::ConnectionAddr;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::error::{Error, ErrorKind};

/// What one sentinel believes.
#[derive(Clone, Debug)]
pub(super) struct SentinelView {
    pub(super) epoch: u64,
    pub(super) primary: ConnectionAddr,
    /// During a failover, the primary that is being replaced.
    pub(super) replaced: Option<ConnectionAddr>,
    /// The primary's, as of up to 10 s ago.
    pub(super) run_id: Option<String>,
    /// It takes the primary to be down, or is about to replace it.
    pub(super) has_doubts: bool,
}

/// The view that the client follows.
#[derive(Clone)]
pub(super) struct Belief {
    pub(super) view: SentinelView,
    /// A majority of the URL's sentinels have been of its group.
    pub(super) is_settled: bool,
}

/// Discovery writes it, and the command connections and inspection read it.
#[derive(Default)]
pub(super) struct KnownPrimary {
    pub(super) belief: watch::Sender<Option<Belief>>,
    /// Gets the primary's address whenever a sentinel of the group names it without doubts.
    pub(super) confirmations: watch::Sender<Option<ConnectionAddr>>,
    /// Has the sentinels asked at once.
    pub(super) wanted: Notify,
    /// The process that was last admitted, once one has been.
    process: Mutex<Option<Option<Arc<str>>>>,
}

impl KnownPrimary {
    /// Accepts the `process` at the primary's `address` if the client or the sentinels know it, or
    /// else once a sentinel names that address again, `within` a time.
    pub(super) async fn admit(
        &self,
        address: &ConnectionAddr,
        process: Option<Arc<str>>,
        is_run_id: bool,
        within: Duration,
    ) -> Result<(), Error> {
        let last = || self.process.lock().unwrap_or_else(PoisonError::into_inner);
        let named = (self.belief.borrow().as_ref()).and_then(|it| it.view.run_id.clone());
        let is_known = match &*last() {
            _ if is_run_id && process.as_deref() == named.as_deref() => true,
            Some(last) => process.is_some() && process == *last,
            // There is nothing to compare it with, and the sentinels have only just named it.
            None => !is_run_id,
        };
        if !is_known {
            let mut confirmations = self.confirmations.subscribe();
            self.wanted.notify_one();
            let confirmed = async {
                while confirmations.changed().await.is_ok()
                    && confirmations.borrow().as_ref() != Some(address)
                {}
            };
            timeout(within, confirmed).await.map_err(|_| {
                let cause = format!(
                    "the server at {address} is new to this client, and no sentinel confirms that \
                     it is the primary"
                );
                let remedy = "check that the sentinels are running and reachable";
                Error::new(ErrorKind::Unavailable, cause, remedy)
            })?;
        }
        *last() = Some(process);
        Ok(())
    }
}
