//! The engine's only way to act on the world.

use crate::protocol::{Key, Request, RequestTag};

/// Queues what the engine decides, for someone else to carry out. `server` is 0 except on a quorum.
pub(crate) trait Outbox {
    /// An id has one request out to each server at a time.
    fn send(&mut self, server: usize, request: Request);

    /// Takes a request back, and says whether it was still unsent.
    fn withdraw(&mut self, server: usize, tag: RequestTag) -> bool;

    /// Replaces the connection, in case the server's address leads elsewhere by now.
    fn reconnect(&mut self, server: usize);

    /// Listens to a channel on the server that has `key` now, and says whether it does so already.
    fn subscribe(&mut self, key: &Key, channel: &str) -> bool;

    fn unsubscribe(&mut self, channel: &str);
}
