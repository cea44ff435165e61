//! Tells a connection that is slow from one that is silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio_util::io::InspectReader;

use super::socket::Socket;

/// Counts the bytes that have arrived on one socket.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<AtomicU64>);

impl Progress {
    pub(super) fn watch<S: Socket>(&self, socket: S) -> impl Socket + use<S> {
        let count = self.0.clone();
        InspectReader::new(socket, move |bytes| {
            count.fetch_add(bytes.len() as u64, Relaxed);
        })
    }

    pub(super) fn received(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
