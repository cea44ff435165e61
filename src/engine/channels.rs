//! The waiters for locks whose release another library announces on a channel of its own.
//!
//! As with the inbox, a message is only a hint, and without a subscription the waiters poll.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::outbox::Outbox;
use crate::protocol::{Id, Key};

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Channels {
    /// Each channel's waiters, by ticket.
    waiters: HashMap<String, BTreeSet<(u64, Id)>>,
    /// Each waiter's channel and ticket.
    tickets: HashMap<Id, (String, u64)>,
}

impl Channels {
    /// Notes a claim's latest ticket, and says whether a release would be heard.
    pub(super) fn join(
        &mut self,
        id: Id,
        ticket: u64,
        key: &Key,
        channel: String,
        outbox: &mut dyn Outbox,
    ) -> bool {
        let waiters = self.waiters.entry(channel.clone()).or_default();
        let is_subscribed = outbox.subscribe(key, &channel);
        if let Some((_, earlier)) = self.tickets.insert(id, (channel, ticket)) {
            waiters.remove(&(earlier, id));
        }
        waiters.insert((ticket, id));
        is_subscribed
    }

    pub(super) fn leave(&mut self, id: Id, outbox: &mut dyn Outbox) {
        if !self.tickets.is_empty()
            && let Some((channel, ticket)) = self.tickets.remove(&id)
            && let Some(waiters) = self.waiters.get_mut(&channel)
            && waiters.remove(&(ticket, id))
            && waiters.is_empty()
        {
            self.waiters.remove(&channel);
            outbox.unsubscribe(&channel);
        }
    }

    pub(super) fn first_waiter(&self, channel: &str) -> Option<Id> {
        self.waiters.get(channel)?.first().map(|&(_, id)| id)
    }
}
