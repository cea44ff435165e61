//! The command connection to one server, and its recovery.
//!
//! 1. Every request ends in one outcome: a reply, or a failure that says whether it may have run.
//! 2. A connection that falls silent is not dropped for that. Another is dialled beside it, and
//!    whichever answers first stays. A slow or frozen server thus sees no request twice, and a dead
//!    socket costs only the requests' patience.
//! 3. A request is sent again here only if the server said that it did not run.

mod routing;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};

pub(super) use self::routing::Redirected;
use super::backlog::{Backlog, QueuedRequest};
use super::dialer::{DialError, Dialer};
use super::endpoint::{Connection, Endpoint, ExpectedRole};
use super::replication::{Confirmation, gives_a_lease};
use super::{Event, Outcome, Request, RequestTag};
use crate::Error;
use crate::protocol::{Batch, Id, Keyspace, Op, Recovery, RequestError, Script};
use crate::time::Time;

/// The batches of one write.
struct InFlight {
    batches: Vec<Vec<QueuedRequest>>,
    sent: Time,
    per_slot: bool,
    /// The `WAIT` that ends it.
    confirmation: Option<Confirmation>,
}

pub(super) struct Link {
    endpoint: Endpoint,
    keyspace: Arc<Keyspace>,
    dialer: Dialer,
    connection: Option<Connection>,
    /// How many connections have been opened.
    generation: u64,
    /// The scripts whose source has gone out on this connection.
    cached: Vec<&'static Script>,
    /// The server has refused keys of several slots in one command.
    per_slot: bool,
    backlog: Backlog,
    flights: BTreeMap<u64, InFlight>,
    replies: FuturesUnordered<BoxFuture<'static, (u64, RedisResult<Vec<Value>>)>>,
    flights_sent: u64,
    /// Since when a reply has been owed and none has come.
    silent_since: Time,
    /// The least of any request since the link was last idle.
    timeout: Duration,
    next_wake: Time,
    /// The `WAIT` that is out.
    confirming: Option<Confirmation>,
    /// There has been trouble since the last good reply.
    is_unhealthy: bool,
    /// The patience of the requests that have had trouble since this was last taken.
    complaint: Option<Duration>,
    detours: Vec<Redirected>,
}

impl Link {
    pub(super) fn new(endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        Self {
            keyspace,
            dialer: Dialer::new(endpoint.clone()),
            connection: None,
            generation: 0,
            cached: Vec::new(),
            per_slot: endpoint.role == ExpectedRole::Shard,
            backlog: Backlog::default(),
            flights: BTreeMap::new(),
            replies: FuturesUnordered::new(),
            flights_sent: 0,
            silent_since: Time::ZERO,
            timeout: Duration::MAX,
            next_wake: Time::NEVER,
            confirming: None,
            is_unhealthy: false,
            complaint: None,
            detours: Vec::new(),
            endpoint,
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// The server's process at the other end of the connection.
    pub(super) fn process(&self) -> Option<Arc<str>> {
        self.connection.as_ref()?.process.clone()
    }

    pub(super) fn next_wake(&self) -> Time {
        self.next_wake
    }

    pub(super) fn send(&mut self, request: Request) {
        self.queue(QueuedRequest {
            request,
            attempts_before: 0,
            alone: false,
            with_source: false,
            asking: false,
            detours: 0,
        });
    }

    fn queue(&mut self, mut queued: QueuedRequest) {
        self.timeout = self.timeout.min(queued.request.timeout);
        queued.attempts_before = self.dialer.attempts_started();
        self.backlog.push(queued);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.flights.is_empty() && self.backlog.is_empty()
    }

    pub(super) fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.backlog.withdraw(tag)
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let now = Time::now();
        loop {
            while let Poll::Ready(Some((number, replies))) = self.replies.poll_next_unpin(cx) {
                self.silent_since = now;
                self.land(number, replies, events);
            }
            if self.flights.is_empty() {
                self.connection.take_if(|open| open.is_closed());
            }
            self.keep_connected(cx, now, events);
            if !self.take_off(now) {
                break;
            }
        }
    }

    fn keep_connected(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        loop {
            let idle = self.is_idle();
            if idle {
                self.timeout = Duration::MAX;
            }
            let excused = self
                .confirming
                .map_or(Duration::ZERO, Confirmation::longest);
            self.next_wake = match &self.connection {
                None if !idle => now,
                Some(_) if !self.flights.is_empty() => self.silent_since + excused + self.timeout,
                _ => Time::NEVER,
            };
            if now < self.next_wake {
                return self.dialer.stop();
            }
            match self.dialer.poll(cx, now, self.timeout) {
                Poll::Pending => {
                    if self.connection.is_some() || self.dialer.is_struggling() {
                        self.complain();
                    }
                    return self.next_wake = self.dialer.next_attempt(self.timeout);
                }
                Poll::Ready(Ok(connection)) => {
                    self.hang_up(&Error::unanswered(self.timeout), events);
                    self.connection = Some(connection);
                    self.generation += 1;
                }
                Poll::Ready(Err(refusal)) => {
                    self.complain();
                    self.report(&refusal, events);
                }
            }
        }
    }

    fn complain(&mut self) {
        (self.is_unhealthy, self.complaint) = (true, Some(self.timeout));
    }

    /// Fails the queued requests that a failed attempt to connect speaks for.
    fn report(&mut self, DialError { error, number }: &DialError, events: &mut Vec<Event>) {
        if self.connection.is_some() {
            return;
        }
        self.backlog.retain(|queued| {
            let is_stale = *number <= queued.attempts_before;
            let stays = is_stale || queued.request.is_retry && error.is_transient();
            if !stays {
                events.push(failure(queued, error, false));
            }
            stays
        });
    }

    /// Writes what the backlog has ready, and says whether there was any.
    fn take_off(&mut self, now: Time) -> bool {
        let commands = match &self.connection {
            Some(open) if !self.backlog.is_empty() && self.confirming.is_none() => {
                open.commands.clone()
            }
            _ => return false,
        };
        let (before, replicas) = (self.flights_sent, self.endpoint.min_replicas);
        let mut to_confirm = Vec::new();
        while let Some(mut batches) = self.backlog.next_flight(self.per_slot) {
            if replicas > 0 && batches.iter().any(|b| Confirmation::is_needed_by(b)) {
                to_confirm.append(&mut batches);
            } else {
                self.write(commands.clone(), batches, None, now);
            }
        }
        // Last, so that the releases do not wait for the replicas.
        if !to_confirm.is_empty() {
            self.confirming = Some(Confirmation::new(replicas, &to_confirm));
            self.write(commands, to_confirm, self.confirming, now);
        }
        self.flights_sent > before
    }

    fn write(
        &mut self,
        mut commands: MultiplexedConnection,
        batches: Vec<Vec<QueuedRequest>>,
        confirmation: Option<Confirmation>,
        now: Time,
    ) {
        let mut pipeline = redis::Pipeline::new();
        for batch in &batches {
            // It covers only the very next command on the connection.
            if batch[0].asking {
                pipeline.cmd("ASKING");
            }
            pipeline.add_command(
                as_batch(batch).encode(&self.keyspace, self.per_slot, |script| {
                    let is_cached = self.cached.iter().any(|&sent| std::ptr::eq(sent, script));
                    self.cached.extend((!is_cached).then_some(script));
                    is_cached && !batch.iter().any(|queued| queued.with_source)
                }),
            );
        }
        if let Some(confirmation) = confirmation {
            pipeline.add_command(confirmation.command());
        }
        if self.flights.is_empty() {
            self.silent_since = now;
        }
        self.flights_sent += 1;
        let (number, count) = (self.flights_sent, pipeline.len());
        let replies = async move {
            let replies = commands.send_packed_commands(&pipeline, 0, count).await;
            (number, replies)
        };
        self.replies.push(replies.boxed());
        let flight = InFlight {
            batches,
            sent: now,
            per_slot: self.per_slot,
            confirmation,
        };
        self.flights.insert(number, flight);
    }

    fn land(&mut self, number: u64, replies: RedisResult<Vec<Value>>, events: &mut Vec<Event>) {
        let mut replies = match replies {
            Ok(replies) => replies,
            Err(error) => {
                return self.hang_up(&RequestError::from_redis(&error, None).error, events);
            }
        };
        let Some(flight) = self.flights.remove(&number) else {
            return;
        };
        let shortfall = flight.confirmation.and_then(|confirmation| {
            self.confirming = None;
            Some((confirmation, confirmation.shortfall(replies.pop())?))
        });
        let mut broken = None;
        let mut replies = replies.into_iter();
        for batch in flight.batches {
            self.backlog.landed(&batch);
            let reply = replies.nth(batch[0].asking.into()).unwrap_or(Value::Nil);
            let decoded = as_batch(&batch).decode(reply);
            let results = match decoded {
                Ok(results) => {
                    self.is_unhealthy = false;
                    results
                }
                Err(RequestError {
                    redirect: Some(to), ..
                }) if self.follows(&to, &batch) => {
                    self.redirect(&to, batch, events);
                    continue;
                }
                Err(fault) if self.recovery(&fault, &batch, flight.per_slot) => {
                    for mut queued in batch {
                        queued.alone |= fault.recovery == Some(Recovery::SendAlone);
                        queued.with_source |= fault.recovery == Some(Recovery::SendSource);
                        self.backlog.push(queued);
                    }
                    continue;
                }
                Err(fault) => vec![Err(fault); batch.len()],
            };
            for (queued, result) in batch.iter().zip(results) {
                let result = result.and_then(|reply| match &shortfall {
                    Some((wait, fault)) if gives_a_lease(&queued.request.op, &reply) => {
                        Err(wait.fault_for(&queued.request, fault))
                    }
                    _ => Ok(reply),
                });
                events.push(match result {
                    Ok(reply) => {
                        let sent = flight.sent;
                        Event::Outcome(queued.request.tag.id, Outcome::Answered { reply, sent })
                    }
                    Err(fault) => {
                        let event = failure(queued, &fault.error, true);
                        match fault.recovery {
                            Some(Recovery::Reconnect) => broken = Some(fault.error),
                            Some(Recovery::Rediscover) => self.complain(),
                            _ => {}
                        }
                        event
                    }
                });
            }
        }
        if let Some(error) = broken {
            self.hang_up(&error, events);
        }
    }

    /// Prepares to send a rejected batch again, if that can turn out differently.
    fn recovery(
        &mut self,
        fault: &RequestError,
        batch: &[QueuedRequest],
        was_per_slot: bool,
    ) -> bool {
        match fault.recovery {
            Some(Recovery::SendSource) if !batch.iter().any(|queued| queued.with_source) => {}
            Some(Recovery::SplitBySlot) if !was_per_slot => self.per_slot = true,
            Some(Recovery::SendAlone) if batch.len() > 1 => {}
            _ => return false,
        }
        true
    }

    /// Closes the connection. Whatever was written to it has an unknown outcome.
    pub(super) fn hang_up(&mut self, error: &Error, events: &mut Vec<Event>) {
        self.connection = None;
        self.confirming = None;
        self.cached.clear();
        self.replies.clear();
        for flight in std::mem::take(&mut self.flights).into_values() {
            for batch in flight.batches {
                self.backlog.landed(&batch);
                events.extend(batch.iter().map(|queued| failure(queued, error, true)));
            }
        }
    }
}

fn as_batch(batch: &[QueuedRequest]) -> Batch<impl ExactSizeIterator<Item = (Id, &Op)> + Clone> {
    Batch((batch.iter()).map(|queued| (queued.request.tag.id, &queued.request.op)))
}

fn failure(queued: &QueuedRequest, error: &Error, may_have_run: bool) -> Event {
    let error = error.clone();
    let outcome = Outcome::Failed {
        error,
        may_have_run,
    };
    Event::Outcome(queued.request.tag.id, outcome)
}
