//! The deployment of one server.

use std::sync::Arc;
use std::task::Context;

use super::inbox::Inbox;
use super::link::Link;
use super::{Endpoint, Event, Request, RequestTag, Transport};
use crate::protocol::{Key, Keyspace};
use crate::time::Time;

pub(super) struct Single {
    endpoint: Endpoint,
    link: Link,
    inbox: Inbox,
}

impl Single {
    pub(super) fn new(endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        Self {
            inbox: Inbox::new(keyspace.inbox()),
            link: Link::new(endpoint.clone(), keyspace),
            endpoint,
        }
    }
}

impl Transport for Single {
    fn send(&mut self, request: Request) {
        self.link.send(request);
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.link.withdraw(tag)
    }

    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let generation = self.link.generation();
        self.link.poll(cx, events);
        // Whatever ended the last command connection has probably silenced the subscriber too.
        if self.link.generation() != generation {
            self.inbox.listen_at(vec![self.endpoint.clone()], events);
        }
        self.inbox.poll(cx, events);
    }

    fn next_wake(&self) -> Time {
        self.link.next_wake()
    }

    fn primary_of(&self, _: &Key) -> Option<&Endpoint> {
        Some(&self.endpoint)
    }
}
