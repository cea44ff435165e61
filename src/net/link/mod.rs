//! The command connection to one server, and its recovery.
//!
//! 1. Every request ends in one outcome: a reply, or a failure that says whether it may have run.
//! 2. A connection that falls silent is not dropped for that. Another is dialled beside it, and
//!    whichever answers first stays. A slow or frozen server thus sees no request twice, and a dead
//!    socket costs only the requests' timeout.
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

use super::backlog::{Backlog, QueuedRequest};
use super::dialer::Dialer;
use super::endpoint::{Connection, Endpoint};
use super::replication::{ReplicaWait, gives_a_lease};
use crate::error::Error;
use crate::protocol::{
    Batch, Event, Keyspace, Outcome, Recovery, Request, RequestError, RequestTag, Script,
};
use crate::runtime::Transport;
use crate::time::Time;

/// The batches of one write.
struct InFlight {
    batches: Vec<Vec<QueuedRequest>>,
    sent: Time,
    per_slot: bool,
    /// The `WAIT` that ends it.
    confirmation: Option<ReplicaWait>,
}

pub(super) struct Link {
    pub(super) endpoint: Endpoint,
    keyspace: Arc<Keyspace>,
    dialer: Dialer,
    connection: Option<Connection>,
    /// How many connections have been opened.
    pub(super) generation: u64,
    /// The scripts whose source has gone out on this connection.
    cached: Vec<&'static Script>,
    /// The server has refused keys of several slots in one command.
    per_slot: bool,
    backlog: Backlog,
    in_flight: BTreeMap<u64, InFlight>,
    replies: FuturesUnordered<BoxFuture<'static, (u64, RedisResult<Vec<Value>>)>>,
    writes_sent: u64,
    /// Since when a reply has been owed and none has come.
    silent_since: Time,
    /// The least of any request since the link was last idle.
    timeout: Duration,
    next_wake: Time,
    /// The `WAIT` that is out.
    confirming: Option<ReplicaWait>,
    /// There has been trouble since the last good reply.
    pub(super) is_unhealthy: bool,
    /// The timeout of the requests that have had trouble since this was last taken.
    pub(super) rediscovery_timeout: Option<Duration>,
    /// Requests that did not run, and the nodes of the cluster that they were pointed to.
    pub(super) redirects: Vec<(redis::ConnectionAddr, QueuedRequest)>,
    must_reconnect: bool,
}

impl Link {
    pub(super) fn new(endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        Self {
            keyspace,
            dialer: Dialer::new(endpoint.clone()),
            connection: None,
            generation: 0,
            cached: Vec::new(),
            per_slot: false,
            backlog: Backlog::default(),
            in_flight: BTreeMap::new(),
            replies: FuturesUnordered::new(),
            writes_sent: 0,
            silent_since: Time::ZERO,
            timeout: Duration::MAX,
            next_wake: Time::NEVER,
            confirming: None,
            is_unhealthy: false,
            rediscovery_timeout: None,
            redirects: Vec::new(),
            must_reconnect: false,
            endpoint,
        }
    }

    pub(super) fn queue(&mut self, mut queued: QueuedRequest) {
        self.timeout = self.timeout.min(queued.request.timeout);
        queued.attempts_before = self.dialer.attempts_started();
        self.backlog.push(queued);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.backlog.is_empty()
    }

    fn keep_connected(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        loop {
            let idle = self.is_idle();
            if idle {
                self.timeout = Duration::MAX;
            }
            let excused = self.confirming.map_or(Duration::ZERO, ReplicaWait::longest);
            self.next_wake = match &self.connection {
                None if !idle => now,
                Some(_) if !self.in_flight.is_empty() => self.silent_since + excused + self.timeout,
                _ => Time::NEVER,
            };
            if now < self.next_wake {
                return self.dialer.stop();
            }
            match self.dialer.poll(cx, now, self.timeout) {
                Poll::Pending => {
                    if self.connection.is_some() || self.dialer.is_struggling() {
                        self.mark_unhealthy();
                    }
                    return self.next_wake = self.dialer.next_attempt(self.timeout);
                }
                Poll::Ready(Ok(connection)) => {
                    self.disconnect(&Error::unanswered(self.timeout), events);
                    events.push(Event::Connected(connection.run_id.clone()));
                    self.per_slot |= connection.per_slot;
                    self.connection = Some(connection);
                    self.generation += 1;
                }
                Poll::Ready(Err((error, attempt))) => {
                    self.mark_unhealthy();
                    self.fail_queued(&error, attempt, events);
                }
            }
        }
    }

    fn mark_unhealthy(&mut self) {
        (self.is_unhealthy, self.rediscovery_timeout) = (true, Some(self.timeout));
    }

    /// Fails the queued requests that a failed attempt to connect speaks for.
    fn fail_queued(&mut self, error: &Error, attempt: u64, events: &mut Vec<Event>) {
        if self.connection.is_some() {
            return;
        }
        self.backlog.retain(|queued| {
            let is_stale = attempt <= queued.attempts_before;
            let stays = is_stale || queued.request.is_retry && error.is_transient();
            if !stays {
                events.push(failure(queued, error, false));
            }
            stays
        });
    }

    /// Writes what the backlog has ready, and says whether there was any.
    fn flush(&mut self, now: Time) -> bool {
        let commands = match &self.connection {
            Some(open) if !self.backlog.is_empty() && self.confirming.is_none() => {
                open.commands.clone()
            }
            _ => return false,
        };
        let (before, replicas) = (self.writes_sent, self.endpoint.min_replicas);
        let mut to_confirm = Vec::new();
        while let Some(mut batches) = self.backlog.next_write(self.per_slot) {
            if replicas > 0 && batches.iter().any(|b| ReplicaWait::is_needed_by(b)) {
                to_confirm.append(&mut batches);
            } else {
                self.write(commands.clone(), batches, None, now);
            }
        }
        // Last, so that the releases do not wait for the replicas.
        if !to_confirm.is_empty() {
            self.confirming = Some(ReplicaWait::new(replicas, &to_confirm));
            self.write(commands, to_confirm, self.confirming, now);
        }
        self.writes_sent > before
    }

    fn write(
        &mut self,
        mut commands: MultiplexedConnection,
        batches: Vec<Vec<QueuedRequest>>,
        confirmation: Option<ReplicaWait>,
        now: Time,
    ) {
        let mut pipeline = redis::Pipeline::new();
        for batch in &batches {
            // It covers only the very next command on the connection.
            if batch[0].asking {
                pipeline.cmd("ASKING");
            }
            let is_cached = |script| {
                let is_cached = self.cached.contains(&script);
                self.cached.extend((!is_cached).then_some(script));
                is_cached && !batch.iter().any(|queued| queued.with_source)
            };
            pipeline.add_command(as_batch(batch).encode(&self.keyspace, self.per_slot, is_cached));
        }
        if let Some(confirmation) = confirmation {
            pipeline.add_command(confirmation.command());
        }
        if self.in_flight.is_empty() {
            self.silent_since = now;
        }
        self.writes_sent += 1;
        let (number, count) = (self.writes_sent, pipeline.len());
        let replies = async move {
            let replies = commands.send_packed_commands(&pipeline, 0, count).await;
            (number, replies)
        };
        self.replies.push(replies.boxed());
        let write = InFlight {
            batches,
            sent: now,
            per_slot: self.per_slot,
            confirmation,
        };
        self.in_flight.insert(number, write);
    }

    fn on_replies(&mut self, number: u64, mut replies: Vec<Value>, events: &mut Vec<Event>) {
        let Some(write) = self.in_flight.remove(&number) else {
            return;
        };
        let shortfall = write.confirmation.and_then(|confirmation| {
            self.confirming = None;
            Some((confirmation, confirmation.shortfall(replies.pop())?))
        });
        let mut broken = None;
        let mut replies = replies.into_iter();
        for batch in write.batches {
            self.backlog.finished(&batch);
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
                Err(failed) if self.prepare_resend(&failed, &batch, write.per_slot) => {
                    for mut queued in batch {
                        queued.alone |= failed.recovery == Some(Recovery::SendAlone);
                        queued.with_source |= failed.recovery == Some(Recovery::SendSource);
                        self.backlog.push(queued);
                    }
                    continue;
                }
                Err(failed) => vec![Err(failed); batch.len()],
            };
            for (queued, result) in batch.iter().zip(results) {
                let result = result.and_then(|reply| match &shortfall {
                    Some((wait, failed)) if gives_a_lease(&queued.request.op, &reply) => {
                        Err(wait.error_for(&queued.request, failed))
                    }
                    _ => Ok(reply),
                });
                events.push(match result {
                    Ok(reply) => {
                        let sent = write.sent;
                        Event::Outcome(queued.request.tag.id, Outcome::Answered { reply, sent })
                    }
                    Err(failed) => {
                        let event = failure(queued, &failed.error, true);
                        match failed.recovery {
                            Some(Recovery::Reconnect) => broken = Some(failed.error),
                            Some(Recovery::Rediscover) => self.mark_unhealthy(),
                            _ => {}
                        }
                        event
                    }
                });
            }
        }
        if let Some(error) = broken {
            self.disconnect(&error, events);
        }
    }

    /// Prepares to send a rejected batch again, if that can turn out differently.
    fn prepare_resend(
        &mut self,
        failed: &RequestError,
        batch: &[QueuedRequest],
        was_per_slot: bool,
    ) -> bool {
        match failed.recovery {
            Some(Recovery::SendSource) if !batch.iter().any(|queued| queued.with_source) => {}
            Some(Recovery::SplitBySlot) if !was_per_slot => self.per_slot = true,
            Some(Recovery::SendAlone) if batch.len() > 1 => {}
            _ => return false,
        }
        true
    }

    /// Closes the connection. Whatever was written to it has an unknown outcome.
    fn disconnect(&mut self, error: &Error, events: &mut Vec<Event>) {
        events.extend(self.connection.take().map(|_| Event::Disconnected));
        self.confirming = None;
        self.cached.clear();
        self.replies.clear();
        for write in std::mem::take(&mut self.in_flight).into_values() {
            for batch in write.batches {
                self.backlog.finished(&batch);
                events.extend(batch.iter().map(|queued| failure(queued, error, true)));
            }
        }
    }
}

/// A link is all that one server of a quorum needs.
impl Transport for Link {
    fn send(&mut self, request: Request) {
        self.queue(QueuedRequest {
            request,
            attempts_before: 0,
            alone: false,
            with_source: false,
            asking: false,
            redirects: 0,
        });
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.backlog.withdraw(tag)
    }

    fn poll(&mut self, cx: &mut Context<'_>, now: Time, events: &mut Vec<Event>) {
        if std::mem::take(&mut self.must_reconnect) {
            let error = Error::unavailable("its address is being looked up again");
            self.disconnect(&error, events);
        }
        loop {
            while let Poll::Ready(Some((number, replies))) = self.replies.poll_next_unpin(cx) {
                self.silent_since = now;
                match replies.map_err(|error| RequestError::from_redis(&error, None)) {
                    Ok(replies) => self.on_replies(number, replies, events),
                    Err(failed) => self.disconnect(&failed.error, events),
                }
            }
            if let Some(open) = &mut self.connection
                && self.in_flight.is_empty()
                && open.poll_closed(cx)
            {
                self.disconnect(
                    &Error::unavailable("the server closed the connection"),
                    events,
                );
            }
            self.keep_connected(cx, now, events);
            if !self.flush(now) {
                break;
            }
        }
    }

    fn next_wake(&self) -> Time {
        self.next_wake
    }

    fn reconnect(&mut self) {
        self.must_reconnect = true;
    }
}

fn as_batch(batch: &[QueuedRequest]) -> Batch<impl ExactSizeIterator<Item = &Request> + Clone> {
    Batch((batch.iter()).map(|queued| &queued.request))
}

fn failure(queued: &QueuedRequest, error: &Error, may_have_run: bool) -> Event {
    let outcome = Outcome::failed(error.clone(), may_have_run);
    Event::Outcome(queued.request.tag.id, outcome)
}
