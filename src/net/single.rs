//! The deployment of one server.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use super::channels::Subscriptions;
use super::endpoint::Endpoint;
use super::inbox::Inbox;
use super::link::Link;
use crate::protocol::{Event, Key, Keyspace, Request, RequestTag};
use crate::runtime::Transport;
use crate::time::Time;

pub(super) struct Single {
    link: Link,
    inbox: Inbox,
    keyspace: Arc<Keyspace>,
    subscriptions: Subscriptions,
}

impl Single {
    pub(super) fn new(endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        Self {
            inbox: Inbox::new(keyspace.inbox(), &endpoint),
            keyspace: keyspace.clone(),
            link: Link::new(endpoint, keyspace),
            subscriptions: Subscriptions::default(),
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

    fn poll(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        let generation = self.link.generation;
        self.link.poll(cx, now, events);
        // Whatever ended the last command connection has probably silenced the subscriber too.
        if self.link.generation != generation {
            (self.inbox).listen_at(vec![self.link.endpoint.clone()], events);
        }
        if self.inbox.poll(cx, now, events) {
            self.send(Request::echo(
                &self.keyspace,
                None,
                self.link.endpoint.timeout,
            ));
        }
        self.subscriptions.poll(cx, events);
    }

    fn is_idle(&self) -> bool {
        self.link.is_idle() && self.inbox.is_started()
    }

    fn poll_open(&mut self, now: Time, events: &mut Vec<Event>) -> bool {
        self.link.poll_open(now, events)
    }

    fn read_ahead(&mut self, limit: Duration) {
        self.link.read_ahead(limit);
    }

    fn next_wake(&self) -> Time {
        self.link.next_wake().min(self.inbox.next_wake())
    }

    fn subscribe(&mut self, _: &Key, channel: &str) -> bool {
        self.subscriptions.subscribe(&self.link.endpoint, channel)
    }

    fn unsubscribe(&mut self, channel: &str) {
        self.subscriptions.unsubscribe(channel);
    }
}
