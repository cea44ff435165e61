//! Wakes the waiters for a Redisson lock when Java releases it.
//!
//! Redisson announces a release on a channel of that lock, not in an inbox. This wraps a transport,
//! sees from its traffic who waits for such a lock, and listens on that channel meanwhile. As with
//! the inbox, a message is only a hint, and without a subscription the waiters poll.

mod tap;

use std::collections::{BTreeSet, HashMap};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::mpsc;

use self::tap::{Heard, Tap};
use super::{Endpoint, Event, Outcome, Request, RequestTag, Transport};
use crate::protocol::{ClaimKind, ClaimOp, Id, Key, Message, Op, QueueEntry, Response};
use crate::time::Time;

/// Bounds the cost of a missed message, such as one that a rule of the ACL kept Java from sending.
const BACKSTOP: Duration = Duration::from_secs(1);

/// This client's waiters for one lock.
struct Watch {
    /// By ticket, so the first is the one that a release is for.
    waiters: BTreeSet<(u64, Id)>,
    server: String,
    is_subscribed: bool,
}

pub(super) struct Eavesdropper {
    inner: Box<dyn Transport>,
    /// The claims that have a request to wait out.
    asking: HashMap<Id, Key>,
    /// The channel and ticket of each claim in a queue.
    waiting: HashMap<Id, (String, u64)>,
    watches: HashMap<String, Watch>,
    taps: HashMap<String, Tap>,
    heard: (mpsc::UnboundedSender<Heard>, mpsc::UnboundedReceiver<Heard>),
}

impl Eavesdropper {
    pub(super) fn new(inner: Box<dyn Transport>) -> Self {
        Self {
            inner,
            asking: HashMap::new(),
            waiting: HashMap::new(),
            watches: HashMap::new(),
            taps: HashMap::new(),
            heard: mpsc::unbounded_channel(),
        }
    }

    /// Notes where a claim stands, and tells it how long it may sleep.
    fn on_queued(&mut self, id: Id, key: &Key, place: &mut QueueEntry) {
        let is_subscribed = self.inner.primary_of(key).cloned().is_some_and(|server| {
            let channel = key.redisson_channel();
            let earlier = self.waiting.insert(id, (channel.clone(), place.ticket));
            let watch = self.watch(channel, server);
            if let Some((_, ticket)) = earlier {
                watch.waiters.remove(&(ticket, id));
            }
            watch.waiters.insert((place.ticket, id));
            watch.is_subscribed
        });
        let pause = if is_subscribed {
            BACKSTOP * place.position
        } else {
            place.poll_in()
        };
        place.check_in = place.check_in.min(pause);
    }

    /// Makes sure that `server`, and no other, is asked for the channel's messages.
    fn watch(&mut self, channel: String, server: Endpoint) -> &mut Watch {
        let address = server.address().to_string();
        let watch = self
            .watches
            .entry(channel.clone())
            .or_insert_with(|| Watch {
                waiters: BTreeSet::new(),
                server: address.clone(),
                is_subscribed: false,
            });
        if watch.server != address {
            if let Some(tap) = self.taps.get(&watch.server) {
                tap.unsubscribe(channel.clone());
            }
            (watch.server, watch.is_subscribed) = (address.clone(), false);
        }
        if !watch.is_subscribed {
            self.taps.retain(|_, tap| !tap.has_ended());
            let open = || Tap::open(server, self.heard.0.clone());
            self.taps
                .entry(address)
                .or_insert_with(open)
                .subscribe(channel);
        }
        watch
    }

    fn forget(&mut self, id: Id) {
        let Some((channel, ticket)) = self.waiting.remove(&id) else {
            return;
        };
        let is_last = |watch: &mut Watch| {
            watch.waiters.remove(&(ticket, id));
            watch.waiters.is_empty()
        };
        if self.watches.get_mut(&channel).is_some_and(is_last)
            && let Some(watch) = self.watches.remove(&channel)
            && let Some(tap) = self.taps.get(&watch.server)
        {
            tap.unsubscribe(channel);
        }
    }

    fn on_heard(
        &mut self,
        Heard {
            channel,
            server,
            is_subscribed,
        }: Heard,
        events: &mut Vec<Event>,
    ) {
        let Some(watch) = self
            .watches
            .get_mut(&channel)
            .filter(|watch| watch.server == server)
        else {
            return;
        };
        // A release, and a subscription that begins or ends, all call for a look at the lock.
        let count = if is_subscribed { 1 } else { usize::MAX };
        watch.is_subscribed = is_subscribed;
        for &(_, id) in watch.waiters.iter().take(count) {
            events.push(Event::Message(Message { id, handoff: None }));
        }
    }
}

impl Transport for Eavesdropper {
    fn send(&mut self, request: Request) {
        if let Op::Claim(lock, step) = &request.op
            && lock.kind == ClaimKind::Redisson
        {
            match step {
                ClaimOp::Acquire { wait: true } => {
                    _ = self.asking.insert(request.tag.id, lock.key.clone())
                }
                _ => self.forget(request.tag.id),
            }
        }
        self.inner.send(request);
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        let withdrawn = self.inner.withdraw(tag);
        if withdrawn {
            self.asking.remove(&tag.id);
        }
        withdrawn
    }

    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let first = events.len();
        self.inner.poll(cx, events);
        if self.asking.is_empty() && self.taps.is_empty() {
            return;
        }
        for event in &mut events[first..] {
            if let Event::Outcome(id, outcome) = event
                && let Some(key) = self.asking.remove(id)
                && let Outcome::Answered { reply, .. } = outcome
            {
                match reply {
                    Response::Queued(place) => self.on_queued(*id, &key, place),
                    _ => self.forget(*id),
                }
            }
        }
        while let Poll::Ready(Some(heard)) = self.heard.1.poll_recv(cx) {
            self.on_heard(heard, events);
        }
    }

    fn next_wake(&self) -> Time {
        self.inner.next_wake()
    }

    fn longest_lease(&self) -> Duration {
        self.inner.longest_lease()
    }

    fn is_flushed(&self) -> bool {
        self.inner.is_flushed()
    }
}
