//! The channel on which a client hears of its grants.

use std::pin::Pin;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::sync::mpsc;
use tokio::time::{Sleep, sleep};

use super::delivery::{Delivery, DeliveryCheck, PollingWarning};
use super::endpoint::Endpoint;
use super::subscriber::{Notification, Subscriber};
use crate::protocol::{Event, Message, Outcome, Response};
use crate::time::Time;

/// Bounds the messages that the engine has to take before it gets to its timers.
const MAX_PER_POLL: usize = 1024;
/// A server that has never taken a subscription, and has hung up on this many, is taken to have none.
const HANG_UPS: u32 = 3;

pub(super) struct Inbox {
    channel: String,
    pub(super) endpoints: Vec<Endpoint>,
    subscriber: Option<(Subscriber, mpsc::UnboundedReceiver<Event>)>,
    /// Answers to pings, held back until it is known whether messages arrive, so that a client that
    /// has connected is also listening. If that is slow, the client connects without it.
    pongs: Option<(Vec<Event>, Pin<Box<Sleep>>)>,
    /// Until a message has arrived.
    check: Option<DeliveryCheck>,
    warning: PollingWarning,
}

impl Inbox {
    /// An inbox that does not listen yet, of a client that reaches its servers in this way.
    pub(super) fn new(channel: String, template: &Endpoint) -> Self {
        Self {
            channel,
            endpoints: Vec::new(),
            subscriber: None,
            pongs: None,
            check: (!template.is_in_memory()).then(|| DeliveryCheck::new(template.timeout)),
            warning: PollingWarning::default(),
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
        let ((sender, heard), warning) = (mpsc::unbounded_channel(), self.warning.clone());
        // It counts down, and is zero once there is nothing to warn of.
        let hang_ups = AtomicU32::new(self.check.as_ref().map_or(0, |_| HANG_UPS));
        let subscriber = Subscriber::start(endpoints.clone(), &[&self.channel], None, move |it| {
            let event = match it {
                Notification::Subscribed(_) => {
                    hang_ups.store(0, Relaxed);
                    Some(Event::Listening(true))
                }
                Notification::Message(it) => {
                    Message::decode(it.get_payload_bytes()).map(Event::Message)
                }
                Notification::Down(error) => {
                    let count_down =
                        || hang_ups.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
                    if !error.is_outage() || error.is_hang_up() && count_down() == Ok(1) {
                        warning.give(error.cause_text());
                    }
                    Some(Event::Listening(false))
                }
            };
            let _ = event.map(|event| sender.send(event));
        });
        (self.endpoints, self.subscriber) = (endpoints, Some((subscriber, heard)));
    }

    /// To be called after the links have added their outcomes to `events`. Says whether the caller is
    /// to send [an echo](super::delivery).
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now: Time,
        events: &mut Vec<Event>,
    ) -> bool {
        let (earlier, mut room) = (events.len(), MAX_PER_POLL);
        while let Some((_, heard)) = &mut self.subscriber
            && let Poll::Ready(count @ 1..) = heard.poll_recv_many(cx, events, room)
        {
            room -= count;
            if room == 0 {
                cx.waker().wake_by_ref();
                break;
            }
        }
        let is_news = |it: &Event| self.check.is_none() || matches!(it, Event::Listening(false));
        let mut is_known = events[earlier..].iter().any(is_news);
        if let Some(check) = &mut self.check {
            match check.filter(events, now) {
                Delivery::Works => (self.check, is_known) = (None, true),
                Delivery::Fails(cause) => {
                    self.warning.give(cause);
                    is_known = true;
                }
                Delivery::Unknown => {}
            }
        }
        if let Some((pongs, limit)) = &mut self.pongs {
            pongs.extend(events.extract_if(.., |event| match event {
                Event::Outcome(_, Outcome::Answered { reply, .. }) => *reply == Response::Pong,
                _ => false,
            }));
            if is_known || limit.as_mut().poll(cx).is_ready() {
                self.pass_pongs(events);
            }
        }
        let is_due = self.check.as_mut().is_some_and(|it| it.take_due(now));
        if is_due {
            cx.waker().wake_by_ref();
        }
        is_due
    }

    /// Whether it needs to see no outcome but that of its own echo.
    pub(super) fn is_started(&self) -> bool {
        self.subscriber.is_some() && self.pongs.is_none()
    }

    pub(super) fn next_wake(&self) -> Time {
        self.check
            .as_ref()
            .map_or(Time::NEVER, DeliveryCheck::next_wake)
    }

    fn pass_pongs(&mut self, events: &mut Vec<Event>) {
        events.extend(self.pongs.take().into_iter().flat_map(|(pongs, _)| pongs));
    }
}
