//! The command connection to one server, and its recovery.
//!
//! 1. Every request ends in one outcome: a reply, or a failure that says whether it may have run.
//! 2. A connection that falls silent is not dropped for that. Another is dialled beside it, and
//!    whichever answers first stays. A slow or frozen server thus sees no request twice, and a dead
//!    socket costs only the requests' patience.
//! 3. A request is sent again here only if the server said that it did not run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use redis::{RedisResult, Value};

use super::backlog::{Backlog, Parcel};
use super::dialer::{Dialer, Refusal};
use super::endpoint::{Connection, Endpoint};
use super::{Event, Outcome, Request, Tag};
use crate::Error;
use crate::clock::Time;
use crate::protocol::{Batch, Fault, Id, Mend, Op, Script, Space};

/// The batches of one write.
struct Flight {
    batches: Vec<Vec<Parcel>>,
    sent: Time,
    per_slot: bool,
}

pub(super) struct Link {
    space: Arc<Space>,
    dialer: Dialer,
    connection: Option<Connection>,
    /// How many connections have been opened.
    generation: u64,
    /// The scripts whose source has gone out on this connection.
    cached: Vec<&'static Script>,
    /// The server has refused keys of several slots in one command.
    per_slot: bool,
    backlog: Backlog,
    flights: BTreeMap<u64, Flight>,
    replies: FuturesUnordered<BoxFuture<'static, (u64, RedisResult<Vec<Value>>)>>,
    flights_sent: u64,
    /// Since when a reply has been owed and none has come.
    silent_since: Time,
    /// The least of any request since the link was last idle.
    patience: Duration,
    next_wake: Time,
}

impl Link {
    pub(super) fn new(endpoint: Endpoint, space: Arc<Space>) -> Self {
        Self {
            space,
            dialer: Dialer::new(endpoint),
            connection: None,
            generation: 0,
            cached: Vec::new(),
            per_slot: false,
            backlog: Backlog::default(),
            flights: BTreeMap::new(),
            replies: FuturesUnordered::new(),
            flights_sent: 0,
            silent_since: Time::ZERO,
            patience: Duration::MAX,
            next_wake: Time::NEVER,
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    pub(super) fn next_wake(&self) -> Time {
        self.next_wake
    }

    pub(super) fn send(&mut self, request: Request) {
        self.patience = self.patience.min(request.patience);
        self.backlog.push(Parcel {
            request,
            attempts_before: self.dialer.attempts_started(),
            alone: false,
            with_source: false,
        });
    }

    pub(super) fn withdraw(&mut self, tag: Tag) -> bool {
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
            let idle = self.flights.is_empty() && self.backlog.is_empty();
            if idle {
                self.patience = Duration::MAX;
            }
            self.next_wake = match &self.connection {
                None if !idle => now,
                Some(_) if !self.flights.is_empty() => self.silent_since + self.patience,
                _ => Time::NEVER,
            };
            if now < self.next_wake {
                return self.dialer.stop();
            }
            match self.dialer.poll(cx, now, self.patience) {
                Poll::Pending => return self.next_wake = self.dialer.next_attempt(),
                Poll::Ready(Ok(connection)) => {
                    self.hang_up(&Error::unanswered(self.patience), events);
                    self.connection = Some(connection);
                    self.generation += 1;
                }
                Poll::Ready(Err(refusal)) => self.report(&refusal, events),
            }
        }
    }

    /// Fails the queued requests that a failed attempt to connect speaks for.
    fn report(&mut self, Refusal { error, number }: &Refusal, events: &mut Vec<Event>) {
        if self.connection.is_some() {
            return;
        }
        self.backlog.retain(|parcel| {
            let is_stale = *number <= parcel.attempts_before;
            let stays = is_stale || parcel.request.is_retry && error.is_transient();
            if !stays {
                events.push(failure(parcel, error, false));
            }
            stays
        });
    }

    /// Writes what the backlog has ready, and says whether there was any.
    fn take_off(&mut self, now: Time) -> bool {
        let Some(connection) = &self.connection else {
            return false;
        };
        let before = self.flights_sent;
        while let Some(batches) = self.backlog.next_flight(self.per_slot) {
            let mut pipeline = redis::Pipeline::new();
            for parcels in &batches {
                pipeline.add_command(batch(parcels).encode(&self.space, self.per_slot, |script| {
                    let is_cached = self.cached.iter().any(|&sent| std::ptr::eq(sent, script));
                    self.cached.extend((!is_cached).then_some(script));
                    is_cached && !parcels.iter().any(|parcel| parcel.with_source)
                }));
            }
            if self.flights.is_empty() {
                self.silent_since = now;
            }
            self.flights_sent += 1;
            let (number, count) = (self.flights_sent, batches.len());
            let mut commands = connection.commands.clone();
            let replies = async move {
                let replies = commands.send_packed_commands(&pipeline, 0, count).await;
                (number, replies)
            };
            self.replies.push(replies.boxed());
            let flight = Flight {
                batches,
                sent: now,
                per_slot: self.per_slot,
            };
            self.flights.insert(number, flight);
        }
        self.flights_sent > before
    }

    fn land(&mut self, number: u64, replies: RedisResult<Vec<Value>>, events: &mut Vec<Event>) {
        let replies = match replies {
            Ok(replies) => replies,
            Err(error) => return self.hang_up(&Fault::from_redis(&error, None).error, events),
        };
        let Some(flight) = self.flights.remove(&number) else {
            return;
        };
        let mut broken = None;
        let replies = replies.into_iter().chain(std::iter::repeat(Value::Nil));
        for (parcels, reply) in flight.batches.into_iter().zip(replies) {
            self.backlog.landed(&parcels);
            let decoded = batch(&parcels).decode(reply);
            let results = match decoded {
                Ok(results) => results,
                Err(fault) if self.mend(&fault, &parcels, flight.per_slot) => {
                    for mut parcel in parcels {
                        parcel.alone |= fault.mend == Some(Mend::SendAlone);
                        parcel.with_source |= fault.mend == Some(Mend::SendSource);
                        self.backlog.push(parcel);
                    }
                    continue;
                }
                Err(fault) => vec![Err(fault); parcels.len()],
            };
            for (parcel, result) in parcels.iter().zip(results) {
                events.push(match result {
                    Ok(reply) => {
                        let sent = flight.sent;
                        Event::Outcome(parcel.request.tag.id, Outcome::Answered { reply, sent })
                    }
                    Err(fault) => {
                        let event = failure(parcel, &fault.error, true);
                        if fault.mend == Some(Mend::Reconnect) {
                            broken = Some(fault.error);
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
    fn mend(&mut self, fault: &Fault, parcels: &[Parcel], was_per_slot: bool) -> bool {
        match fault.mend {
            Some(Mend::SendSource) if !parcels.iter().any(|parcel| parcel.with_source) => {}
            Some(Mend::SplitBySlot) if !was_per_slot => self.per_slot = true,
            Some(Mend::SendAlone) if parcels.len() > 1 => {}
            _ => return false,
        }
        true
    }

    /// Closes the connection. Whatever was written to it has an unknown outcome.
    fn hang_up(&mut self, error: &Error, events: &mut Vec<Event>) {
        self.connection = None;
        self.cached.clear();
        self.replies.clear();
        for flight in std::mem::take(&mut self.flights).into_values() {
            for parcels in flight.batches {
                self.backlog.landed(&parcels);
                events.extend(parcels.iter().map(|parcel| failure(parcel, error, true)));
            }
        }
    }
}

fn batch(parcels: &[Parcel]) -> Batch<impl ExactSizeIterator<Item = (Id, &Op)> + Clone> {
    Batch((parcels.iter()).map(|parcel| (parcel.request.tag.id, &parcel.request.op)))
}

fn failure(parcel: &Parcel, error: &Error, may_have_run: bool) -> Event {
    let error = error.clone();
    let outcome = Outcome::Failed {
        error,
        may_have_run,
    };
    Event::Outcome(parcel.request.tag.id, outcome)
}
