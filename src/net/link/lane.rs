//! One connection of a link, what waits for it, and its recovery.
//!
//! 1. A connection is silent when a reply is owed and no bytes move. It is not dropped for that.
//!    Another is dialled beside it, and whichever answers first stays. A slow or frozen server thus
//!    sees no request twice, and a dead socket costs only the requests' timeout.
//! 2. Moving bytes excuse a write for the request timeout. After that nobody waits for it, and it
//!    only keeps the connection from the others.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::admission::Admission;
use super::outage::Outage;
use super::window::{Mark, Window};
use crate::error::Error;
use crate::net::backlog::{Backlog, Load, MAX_WRITE_BYTES, QueuedRequest, STEP, Sweep};
use crate::net::dialer::Dialer;
use crate::net::endpoint::{Connection, Endpoint};
use crate::net::replication::ReplicaWait;
use crate::net::wire::Wire;
use crate::protocol::{Batch, Event, Keyspace, Request, RequestError, Script, Traffic};
use crate::time::Time;

/// Buffers on the way can swallow a whole upload, which then shows no progress until its reply. It
/// is given the time that it would take at 1 Mbit/s.
const SLOWEST_BYTE: Duration = Duration::from_micros(8);

/// The batches of one write.
pub(super) struct InFlight {
    pub(super) batches: Vec<Vec<QueuedRequest>>,
    /// Without the cache entries in its replies.
    pub(super) load: Load,
    pub(super) sent: Time,
    pub(super) mark: Mark,
    pub(super) per_slot: bool,
    /// The `WAIT` that ends it.
    pub(super) confirmation: Option<ReplicaWait>,
}

/// A failed attempt to connect, of which some queued requests have yet to hear.
struct FailedDial {
    error: Error,
    attempt: u64,
    sweep: Sweep,
}

pub(super) struct Lane {
    traffic: Traffic,
    pub(super) endpoint: Endpoint,
    keyspace: Arc<Keyspace>,
    dialer: Dialer,
    failed_dial: Option<FailedDial>,
    pub(super) connection: Option<Wire>,
    /// How many connections have been opened.
    pub(super) generation: u64,
    /// The scripts whose source has gone out on this connection.
    cached: Vec<&'static Script>,
    /// The server has refused keys of several slots in one command.
    pub(super) per_slot: bool,
    pub(super) backlog: Backlog,
    pub(super) window: Window,
    pub(super) admission: Admission,
    outage: Outage,
    pub(super) in_flight: VecDeque<InFlight>,
    /// Since when a reply has been owed and none has come.
    unanswered_since: Time,
    /// The least of any request since the lane was last idle.
    timeout: Duration,
    pub(super) next_wake: Time,
    /// The `WAIT` that is out.
    pub(super) confirming: Option<ReplicaWait>,
    /// The connection has given a good reply.
    pub(super) has_served: bool,
    /// When the last good reply came.
    pub(super) answered_at: Time,
    /// When there was last trouble, if that was after that reply.
    pub(super) troubled_at: Option<Time>,
    /// The timeout of the requests that have had trouble since this was last taken.
    pub(super) rediscovery_timeout: Option<Duration>,
    pub(super) redirects: Vec<(redis::ConnectionAddr, QueuedRequest)>,
}

impl Lane {
    pub(super) fn new(traffic: Traffic, endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        let mut to_dial = endpoint.clone();
        if traffic == Traffic::Control {
            to_dial.resolver.keep_spares();
        }
        to_dial.purpose = match traffic {
            Traffic::Control => "locks",
            Traffic::Bulk => "bulk",
        };
        Self {
            traffic,
            keyspace,
            dialer: Dialer::new(to_dial),
            failed_dial: None,
            connection: None,
            generation: 0,
            cached: Vec::new(),
            per_slot: false,
            backlog: Backlog::new(traffic),
            window: Window::new(traffic),
            admission: Admission::new(endpoint.timeout),
            outage: Outage::new(endpoint.timeout),
            in_flight: VecDeque::new(),
            unanswered_since: Time::ZERO,
            timeout: Duration::MAX,
            next_wake: Time::NEVER,
            confirming: None,
            has_served: false,
            answered_at: Time::ZERO,
            troubled_at: None,
            rediscovery_timeout: None,
            redirects: Vec::new(),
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

    /// Whether only a reply or a timer can give it more to do.
    pub(super) fn is_settled(&self) -> bool {
        let is_calm = self.troubled_at.is_none() && self.redirects.is_empty();
        let is_sent = (self.connection.as_ref()).is_none_or(Wire::is_settled);
        is_calm && is_sent && self.backlog.is_empty()
    }

    /// With no `cx`, on a caller's thread, it neither reads the socket nor dials.
    pub(super) fn poll(
        &mut self,
        mut cx: Option<&mut Context<'_>>,
        now: Time,
        events: &mut Vec<Event>,
    ) {
        if self.connection.is_none() && self.next_wake == Time::NEVER && self.is_idle() {
            return;
        }
        let mut has_more = false;
        loop {
            self.exchange(cx.as_deref_mut(), now, events);
            if self.traffic == Traffic::Bulk {
                has_more |= self.refuse_excess(now, events);
            }
            self.fail_queued(events);
            let generation = self.generation;
            self.keep_connected(cx.as_deref_mut(), now, events);
            if !self.flush(now) && self.generation == generation {
                break;
            }
        }
        if self.is_idle() {
            self.outage.watch(None, now);
        }
        if has_more || self.failed_dial.is_some() {
            self.next_wake = now;
        }
    }

    /// Takes the replies that have come, and sends what has been written.
    fn exchange(&mut self, mut cx: Option<&mut Context<'_>>, now: Time, events: &mut Vec<Event>) {
        while let Some(wire) = &mut self.connection {
            let mut replies = match cx.as_deref_mut() {
                Some(cx) => wire.poll_replies(cx),
                None => wire.take_ready(),
            };
            if replies.is_pending() {
                match cx.as_deref_mut() {
                    Some(cx) => wire.send(cx),
                    None => wire.send(&mut Context::from_waker(Waker::noop())),
                }
                replies = wire.take_ready();
            }
            let Poll::Ready(replies) = replies else {
                return;
            };
            if self.in_flight.is_empty() {
                let error = Error::unavailable("the server closed the connection");
                return self.disconnect(&error, events);
            }
            self.unanswered_since = now;
            self.outage.end();
            match replies.map_err(|error| RequestError::from_redis(&error, None)) {
                Ok(replies) => self.on_replies(replies, now, events),
                Err(failed) => self.disconnect(&failed.error, events),
            }
        }
    }

    /// Takes one step, and says whether another is needed.
    fn refuse_excess(&mut self, now: Time, events: &mut Vec<Event>) -> bool {
        let oldest_sent = self.in_flight.front().map(|write| write.sent);
        let began = (self.backlog.refusable()).map_or(now, |(oldest, _)| oldest.request.tag.due);
        self.outage.watch((!self.is_idle()).then_some(began), now);
        let open = self.connection.as_ref();
        let still_for = || open.map_or(Duration::MAX, |it| it.activity.still_for());
        let is_out = self.outage.is_on(still_for, now);
        for _ in 0..STEP {
            let (queued, error) = match self.backlog.refusable() {
                Some((oldest, _)) if is_out => (
                    self.backlog.remove(oldest.request.tag),
                    self.outage.refuse(now),
                ),
                _ => match self.admission.excess(&mut self.backlog, oldest_sent, now) {
                    None => return false,
                    excess => (excess, self.admission.refusal()),
                },
            };
            events.extend(queued.map(|it| it.failure(&error, false)));
        }
        true
    }

    fn keep_connected(
        &mut self,
        mut cx: Option<&mut Context<'_>>,
        now: Time,
        events: &mut Vec<Event>,
    ) {
        loop {
            let idle = self.is_idle() && !self.outage.is_probing(now);
            if idle {
                self.timeout = Duration::MAX;
            }
            self.next_wake = match (&self.connection, self.in_flight.front()) {
                (None, _) if !idle => now,
                (Some(open), Some(oldest)) => self.silent_at(open, oldest, now),
                _ => Time::NEVER,
            };
            if now < self.next_wake {
                return self.dialer.stop();
            }
            let Some(cx) = cx.as_deref_mut() else { return };
            match self.dialer.poll(cx, now, self.timeout) {
                Poll::Pending => {
                    if self.connection.is_some() || self.dialer.is_struggling() {
                        self.mark_unhealthy(now);
                    }
                    return self.next_wake = self.dialer.next_attempt(self.timeout);
                }
                Poll::Ready(Ok(connection)) => self.adopt(connection, events),
                Poll::Ready(Err((error, attempt))) => {
                    self.mark_unhealthy(now);
                    if self.connection.is_none() {
                        if !self.dialer.is_dialling() {
                            self.outage.end();
                        }
                        // A sweep that started afresh for each attempt might never reach the end.
                        let sweep = self.failed_dial.take().map(|it| it.sweep);
                        let sweep = sweep.unwrap_or_default();
                        self.failed_dial = Some(FailedDial {
                            error,
                            attempt,
                            sweep,
                        });
                        self.fail_queued(events);
                    }
                }
            }
        }
    }

    /// When the connection counts as silent, unless more happens.
    fn silent_at(&self, open: &Wire, oldest: &InFlight, now: Time) -> Time {
        let excused = self.confirming.map_or(Duration::ZERO, ReplicaWait::longest);
        let unanswered_at = self.unanswered_since + excused + self.timeout;
        if now < unanswered_at {
            return unanswered_at;
        }
        let moved = self.unanswered_since.max(now - open.activity.still_for());
        let upload = oldest.load.bytes.saturating_sub(MAX_WRITE_BYTES);
        let upload = SLOWEST_BYTE * u32::try_from(upload).unwrap_or(u32::MAX);
        (moved + upload + excused + self.timeout).min(oldest.sent + self.endpoint.timeout)
    }

    fn adopt(&mut self, connection: Connection, events: &mut Vec<Event>) {
        self.disconnect(&Error::unanswered(self.timeout), events);
        if self.traffic == Traffic::Control {
            events.push(Event::Connected(connection.run_id.clone()));
        }
        self.per_slot |= connection.per_slot;
        self.window.restart(connection.activity.age());
        self.admission.forget();
        self.outage.end();
        self.backlog.forget_sizes();
        let wire = Wire::new(connection, &self.endpoint);
        (self.connection, self.failed_dial) = (Some(wire), None);
        self.generation += 1;
    }

    pub(super) fn mark_unhealthy(&mut self, now: Time) {
        (self.troubled_at, self.rediscovery_timeout) = (Some(now), Some(self.timeout));
    }

    /// Fails the next few of the queued requests that a failed attempt to connect speaks for.
    fn fail_queued(&mut self, events: &mut Vec<Event>) {
        let Some(FailedDial {
            error,
            attempt,
            sweep,
        }) = &mut self.failed_dial
        else {
            return;
        };
        let is_done = self.backlog.sweep(sweep, |queued| {
            let is_stale = *attempt <= queued.attempts_before;
            let stays = is_stale || queued.outlasts(error);
            if !stays {
                events.push(queued.failure(error, false));
            }
            stays
        });
        self.failed_dial.take_if(|_| is_done);
    }

    /// Writes what the backlog has ready, and says whether there was any.
    fn flush(&mut self, now: Time) -> bool {
        let may_batch = match &self.connection {
            Some(open) if !self.backlog.is_empty() && self.confirming.is_none() => open.may_batch,
            _ => return false,
        };
        let (before, replicas) = (self.in_flight.len(), self.endpoint.min_replicas);
        if let Some(patience) = self.backlog.flood_patience(now) {
            self.window.on_flood(patience, now);
        }
        let mut to_confirm = Vec::new();
        while let Some(mut batches) =
            self.backlog
                .next_write(self.per_slot, may_batch, self.window.size(now), now)
        {
            if replicas > 0 && batches.iter().any(|b| ReplicaWait::is_needed_by(b)) {
                to_confirm.append(&mut batches);
            } else {
                self.write(batches, None, now);
            }
        }
        // Last, so that the releases do not wait for the replicas.
        if !to_confirm.is_empty() {
            self.confirming = Some(ReplicaWait::new(replicas, &to_confirm));
            self.write(to_confirm, self.confirming, now);
        }
        self.in_flight.len() > before
    }

    fn write(
        &mut self,
        batches: Vec<Vec<QueuedRequest>>,
        confirmation: Option<ReplicaWait>,
        now: Time,
    ) {
        let wire = self.connection.as_mut().expect("it has been checked");
        let mut count = batches.len() + usize::from(confirmation.is_some());
        for batch in &batches {
            // It covers only the very next command on the connection.
            if batch[0].asking {
                wire.add(&redis::cmd("ASKING"));
                count += 1;
            }
            let is_cached = |script| {
                let is_cached = self.cached.contains(&script);
                self.cached.extend((!is_cached).then_some(script));
                is_cached && !batch.iter().any(|queued| queued.with_source)
            };
            as_batch(batch).write(wire.output(), &self.keyspace, self.per_slot, is_cached);
        }
        if let Some(confirmation) = confirmation {
            wire.add(&confirmation.command());
        }
        wire.end_write(count);
        if self.in_flight.is_empty() {
            self.unanswered_since = now;
        }
        let requests = || batches.iter().flatten();
        let expected = requests().map(|queued| queued.expected_bytes).sum();
        let ahead = self.backlog.paced_bytes().saturating_sub(expected);
        let write = InFlight {
            load: requests().map(QueuedRequest::sent_load).sum(),
            mark: self.window.mark(ahead, confirmation.is_some()),
            batches,
            sent: now,
            per_slot: self.per_slot,
            confirmation,
        };
        self.in_flight.push_back(write);
    }

    /// Closes the connection. Whatever was written to it has an unknown outcome.
    pub(super) fn disconnect(&mut self, error: &Error, events: &mut Vec<Event>) {
        // Once for each outage, or a server that fails everything would have all claims ask without end.
        if std::mem::take(&mut self.has_served) && self.traffic == Traffic::Control {
            events.push(Event::Disconnected);
        }
        (self.connection, self.confirming) = (None, None);
        self.cached.clear();
        for write in std::mem::take(&mut self.in_flight) {
            for batch in write.batches {
                self.backlog.finished(&batch);
                events.extend(batch.iter().map(|queued| queued.failure(error, true)));
            }
        }
    }
}

pub(super) fn as_batch(
    batch: &[QueuedRequest],
) -> Batch<impl ExactSizeIterator<Item = &Request> + Clone> {
    Batch((batch.iter()).map(|queued| &queued.request))
}
