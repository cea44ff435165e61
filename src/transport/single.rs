//! The deployment of one server.

use std::sync::Arc;
use std::task::Context;

use super::inbox::Inbox;
use super::link::Link;
use super::{Endpoint, Event, Outcome, Request, Tag, Transport};
use crate::clock::Time;
use crate::protocol::{Reply, Space};

pub(super) struct Single {
    endpoint: Endpoint,
    channel: String,
    link: Link,
    inbox: Option<Inbox>,
    /// Answers to pings, held back so that a client that has connected is also listening.
    pongs: Vec<Event>,
}

impl Single {
    pub(super) fn new(endpoint: Endpoint, space: Arc<Space>) -> Self {
        Self {
            channel: space.inbox(),
            link: Link::new(endpoint.clone(), space),
            endpoint,
            inbox: None,
            pongs: Vec::new(),
        }
    }
}

impl Transport for Single {
    fn send(&mut self, request: Request) {
        self.link.send(request);
    }

    fn withdraw(&mut self, tag: Tag) -> bool {
        self.link.withdraw(tag)
    }

    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let generation = self.link.generation();
        self.link.poll(cx, events);
        // Whatever ended the last command connection has probably silenced the subscriber too.
        if self.link.generation() != generation {
            self.inbox = Some(Inbox::open(self.endpoint.clone(), self.channel.clone()));
            events.push(Event::Listening(false));
        }
        let Some(inbox) = &mut self.inbox else { return };
        inbox.poll(cx, events);
        if inbox.has_reported() || self.link.generation() > 1 {
            events.append(&mut self.pongs);
        } else {
            self.pongs.extend(events.extract_if(.., |event| {
                matches!(
                    event,
                    Event::Outcome(
                        _,
                        Outcome::Answered {
                            reply: Reply::Pong,
                            ..
                        }
                    )
                )
            }));
        }
    }

    fn next_wake(&self) -> Time {
        self.link.next_wake()
    }
}
