//! What the client's thread needs of the network.

use std::task::Context;
use std::time::Duration;

use crate::engine::Outbox;
use crate::protocol::{Event, Key, Request, RequestTag};
use crate::time::Time;

/// The way to the primary of every key, or to one server of a quorum. [`Outbox`] describes the
/// methods that they share.
///
/// One thread has it at a time, so nothing in it needs a lock. It never gives up on a request because
/// of time, and never repeats one that may have run.
pub(crate) trait Transport: Send {
    /// Queues a request for the next [`poll`](Self::poll).
    fn send(&mut self, request: Request);

    fn withdraw(&mut self, tag: RequestTag) -> bool;

    /// Sends what is queued and collects what has happened. `now` is read before the call.
    fn poll(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>);

    /// Whether no request is queued or in flight.
    fn is_idle(&self) -> bool;

    /// As `poll`, but for a caller's thread: it only writes to the connections that are open, and
    /// collects what has been read ahead. Gives `false` if a `poll` has to follow.
    fn poll_open(&mut self, now: Time, events: &mut Vec<Event>) -> bool;

    /// Blocks for up to `limit`, for the reply to the only request.
    fn read_ahead(&mut self, limit: Duration);

    /// When to poll again even if nothing wakes the task.
    fn next_wake(&self) -> Time;

    /// Asked only of a quorum's servers.
    fn reconnect(&mut self) {}

    /// Without this, waiters poll.
    fn subscribe(&mut self, _key: &Key, _channel: &str) -> bool {
        false
    }

    fn unsubscribe(&mut self, _channel: &str) {}
}

impl Outbox for Vec<Box<dyn Transport>> {
    fn send(&mut self, server: usize, request: Request) {
        self[server].send(request);
    }

    fn withdraw(&mut self, server: usize, tag: RequestTag) -> bool {
        self[server].withdraw(tag)
    }

    fn reconnect(&mut self, server: usize) {
        self[server].reconnect();
    }

    fn subscribe(&mut self, key: &Key, channel: &str) -> bool {
        self[0].subscribe(key, channel)
    }

    fn unsubscribe(&mut self, channel: &str) {
        self[0].unsubscribe(channel);
    }
}
