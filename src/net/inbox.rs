//! The channel on which a client hears of its grants.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::mpsc;
use tokio::time::{Sleep, sleep};

use super::endpoint::Endpoint;
use super::subscriber::{Notification, Subscriber};
use crate::protocol::{Event, Message, Outcome, Response};

/// Bounds the messages that the engine has to take before it gets to its timers.
const MAX_PER_POLL: usize = 1024;

pub(super) struct Inbox {
    channel: String,
    pub(super) endpoints: Vec<Endpoint>,
    subscriber: Option<(Subscriber, mpsc::UnboundedReceiver<Event>)>,
    /// Answers to pings, held back until the first attempt to subscribe has ended, so that a client
    /// that has connected is also listening. If that is slow, the client connects without it.
    pongs: Option<(Vec<Event>, Pin<Box<Sleep>>)>,
}

impl Inbox {
    /// An inbox that does not listen yet.
    pub(super) fn new(channel: String) -> Self {
        Self {
            channel,
            endpoints: Vec::new(),
            subscriber: None,
            pongs: None,
        }
    }

    /// Subscribes anew, at the first of `endpoints` that works. Any node of a cluster hears what is
    /// published on another.
    pub(super) fn listen_at(&mut self, endpoints: Vec<Endpoint>, events: &mut Vec<Event>) {
        events.push(Event::Listening(false));
        self.pass_pongs(events);
        if self.subscriber.is_none() {
            self.pongs = Some((Vec::new(), Box::pin(sleep(endpoints[0].timeout / 3))));
        }
        let (sender, heard) = mpsc::unbounded_channel();
        let subscriber = Subscriber::start(endpoints.clone(), &[&self.channel], None, move |it| {
            let event = match it {
                Notification::Subscribed(_) => Some(Event::Listening(true)),
                Notification::Message(it) => {
                    Message::decode(it.get_payload_bytes()).map(Event::Message)
                }
                Notification::Down(_) => Some(Event::Listening(false)),
            };
            let _ = event.map(|event| sender.send(event));
        });
        (self.endpoints, self.subscriber) = (endpoints, Some((subscriber, heard)));
    }

    /// To be called after the links have added their outcomes to `events`.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let mut room = MAX_PER_POLL;
        while let Some((_, heard)) = &mut self.subscriber
            && let Poll::Ready(count @ 1..) = heard.poll_recv_many(cx, events, room)
        {
            self.pass_pongs(events);
            room -= count;
            if room == 0 {
                cx.waker().wake_by_ref();
                break;
            }
        }
        if let Some((pongs, limit)) = &mut self.pongs {
            pongs.extend(events.extract_if(.., |event| match event {
                Event::Outcome(_, Outcome::Answered { reply, .. }) => *reply == Response::Pong,
                _ => false,
            }));
            if limit.as_mut().poll(cx).is_ready() {
                self.pass_pongs(events);
            }
        }
    }

    fn pass_pongs(&mut self, events: &mut Vec<Event>) {
        events.extend(self.pongs.take().into_iter().flat_map(|(pongs, _)| pongs));
    }
}
