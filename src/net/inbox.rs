//! The subscription on which a client hears of its grants.
//!
//! It has a connection of its own and is rebuilt from scratch after any trouble: the `redis`
//! crate's resubscription can hand one request another's reply.

use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::PubSub;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Endpoint, Event, Outcome, Task, spawn};
use crate::protocol::{Message, Response};

/// A subscriber only listens, so it must ask to find out that its socket is dead.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY_AFTER_OUTAGE: Duration = Duration::from_millis(250);
/// Rights seldom change, and each refusal fills the server's ACL log.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(30);

pub(super) struct Inbox {
    channel: String,
    endpoints: Vec<Endpoint>,
    subscriber: Option<(mpsc::UnboundedReceiver<Event>, Task)>,
    /// Answers to pings, held back until the first attempt to subscribe has ended, so that a client
    /// that has connected is also listening.
    pongs: Option<Vec<Event>>,
}

impl Inbox {
    /// An inbox that does not listen yet.
    pub(super) fn new(channel: String) -> Self {
        Self {
            channel,
            endpoints: Vec::new(),
            subscriber: None,
            pongs: Some(Vec::new()),
        }
    }

    /// Subscribes anew, at the first of `endpoints` that works. Any node of a cluster hears what is
    /// published on another.
    pub(super) fn listen_at(&mut self, endpoints: Vec<Endpoint>, events: &mut Vec<Event>) {
        let (sender, heard) = mpsc::unbounded_channel();
        let task = spawn(stay_subscribed(
            endpoints.clone(),
            self.channel.clone(),
            sender,
        ));
        self.endpoints = endpoints;
        events.push(Event::Listening(false));
        if self.subscriber.replace((heard, task)).is_some() {
            events.extend(self.pongs.take().into_iter().flatten());
        }
    }

    pub(super) fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// To be called after the links have added their outcomes to `events`.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let Some((heard, _)) = &mut self.subscriber else {
            return;
        };
        while let Poll::Ready(1..) = heard.poll_recv_many(cx, events, 1024) {
            events.extend(self.pongs.take().into_iter().flatten());
        }
        if let Some(pongs) = &mut self.pongs {
            pongs.extend(events.extract_if(.., |event| match event {
                Event::Outcome(_, Outcome::Answered { reply, .. }) => *reply == Response::Pong,
                _ => false,
            }));
        }
    }
}

async fn stay_subscribed(
    endpoints: Vec<Endpoint>,
    channel: String,
    events: mpsc::UnboundedSender<Event>,
) {
    for endpoint in endpoints.iter().cycle() {
        let mut attempt = pin!(endpoint.subscribe(&channel));
        let subscribed = match timeout(endpoint.timeout / 3, attempt.as_mut()).await {
            Ok(subscribed) => subscribed,
            // A client can connect without its inbox.
            Err(_) => {
                let _ = events.send(Event::Listening(false));
                attempt.await
            }
        };
        let pause = match subscribed {
            Ok(subscriber) => {
                let _ = events.send(Event::Listening(true));
                listen(subscriber, endpoint, &events).await;
                Duration::from_millis(10)
            }
            Err(error) => {
                endpoint.note_failure("cannot subscribe, so waiters poll", &error);
                pause_after(&error)
            }
        };
        let _ = events.send(Event::Listening(false));
        sleep(pause).await;
    }
}

/// How long to wait before trying to subscribe again.
pub(super) fn pause_after(error: &crate::Error) -> Duration {
    match error.is_transient() {
        true => RETRY_AFTER_OUTAGE,
        false => RETRY_AFTER_REFUSAL,
    }
}

/// Forwards messages until the connection closes or falls silent.
async fn listen(subscriber: PubSub, endpoint: &Endpoint, events: &mpsc::UnboundedSender<Event>) {
    let (mut sink, mut stream) = subscriber.split();
    let forward = async {
        while let Some(published) = stream.next().await {
            if let Some(mut message) = Message::decode(published.get_payload_bytes()) {
                // Only the waiter's own request can have a grant confirmed by the replicas.
                message.handoff.take_if(|_| endpoint.min_replicas > 0);
                let _ = events.send(Event::Message(message));
            }
        }
    };
    let heartbeat = async {
        sleep(HEARTBEAT).await;
        while let Ok(Ok(_)) = timeout(endpoint.timeout, sink.ping::<redis::Value>()).await {
            sleep(HEARTBEAT).await;
        }
    };
    tokio::select! {
        () = forward => {}
        () = heartbeat => {}
    }
}
