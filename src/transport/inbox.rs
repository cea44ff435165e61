//! The subscription on which a client hears of its grants.
//!
//! It has a connection of its own and is rebuilt from scratch after any trouble: the `redis`
//! crate's resubscription can hand one request another's reply.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use redis::aio::PubSub;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{Endpoint, Event, Task, spawn};
use crate::protocol::Message;

/// A subscriber only listens, so it must ask to find out that its socket is dead.
const HEARTBEAT: Duration = Duration::from_secs(5);
const RETRY_AFTER_OUTAGE: Duration = Duration::from_millis(250);
/// Rights seldom change, and each refusal fills the server's ACL log.
const RETRY_AFTER_REFUSAL: Duration = Duration::from_secs(30);

pub(super) struct Inbox {
    events: mpsc::UnboundedReceiver<Event>,
    has_reported: bool,
    _task: Task,
}

impl Inbox {
    pub(super) fn open(endpoint: Endpoint, channel: String) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        Self {
            events,
            has_reported: false,
            _task: spawn(stay_subscribed(endpoint, channel, sender)),
        }
    }

    /// Whether the first attempt to subscribe has ended, one way or the other.
    pub(super) fn has_reported(&self) -> bool {
        self.has_reported
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        while let Poll::Ready(1..) = self.events.poll_recv_many(cx, events, 1024) {
            self.has_reported = true;
        }
    }
}

async fn stay_subscribed(
    endpoint: Endpoint,
    channel: String,
    events: mpsc::UnboundedSender<Event>,
) {
    loop {
        let pause = match endpoint.subscribe(&channel).await {
            Ok(subscriber) => {
                let _ = events.send(Event::Listening(true));
                listen(subscriber, endpoint.timeout, &events).await;
                Duration::from_millis(10)
            }
            Err(error) => {
                tracing::debug!(%error, "cannot subscribe, so waiters poll");
                match error.is_transient() {
                    true => RETRY_AFTER_OUTAGE,
                    false => RETRY_AFTER_REFUSAL,
                }
            }
        };
        let _ = events.send(Event::Listening(false));
        sleep(pause).await;
    }
}

/// Forwards messages until the connection closes or falls silent.
async fn listen(subscriber: PubSub, patience: Duration, events: &mpsc::UnboundedSender<Event>) {
    let (mut sink, mut stream) = subscriber.split();
    let forward = async {
        while let Some(published) = stream.next().await {
            if let Some(message) = Message::decode(published.get_payload_bytes()) {
                let _ = events.send(Event::Message(message));
            }
        }
    };
    let heartbeat = async {
        sleep(HEARTBEAT).await;
        while let Ok(Ok(_)) = timeout(patience, sink.ping::<redis::Value>()).await {
            sleep(HEARTBEAT).await;
        }
    };
    tokio::select! {
        () = forward => {}
        () = heartbeat => {}
    }
}
