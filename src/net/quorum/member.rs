//! One server of a quorum, and whether its answer is worth waiting for.
//!
//! That is a matter of speed alone. Every server is asked whatever its record, and every answer
//! that comes in time counts.

use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use crate::Error;
use crate::net::link::Link;
use crate::net::{Endpoint, Event, Outcome, Request, RequestTag};
use crate::protocol::{Keyspace, Op};
use crate::time::Time;

/// How much longer than a round a client that is stopping waits for a silent server.
const LAST_CHANCE: Duration = Duration::from_millis(500);
/// No claim or query has this id.
const OWN_PING: RequestTag = RequestTag {
    due: Time::ZERO,
    id: 0,
};

pub(super) struct Member {
    pub(super) address: String,
    /// Identifies the process that last voted at this address.
    pub(super) run: Option<u64>,
    /// Set if that process counts at another address.
    pub(super) twin: Option<Error>,
    /// The process that gave the replies of the last poll.
    pub(super) process: Option<Arc<str>>,
    link: Link,
    must_redial: bool,
    /// How many requests await their outcome.
    owed: usize,
    /// How long it may be silent with the latest of them.
    allowance: Duration,
    /// Only a reply moves this later, so a frozen server is waited for once and not by every round.
    awaited_until: Time,
    polled: Time,
    needs_poll: bool,
    /// A request has been withdrawn since the last poll.
    was_passed_over: bool,
}

impl Member {
    pub(super) fn new(endpoint: Endpoint, keyspace: Arc<Keyspace>) -> Self {
        Self {
            address: endpoint.address().to_string(),
            run: None,
            twin: None,
            process: None,
            must_redial: false,
            link: Link::new(endpoint, keyspace),
            owed: 0,
            allowance: Duration::ZERO,
            awaited_until: Time::NEVER,
            polled: Time::ZERO,
            needs_poll: false,
            was_passed_over: false,
        }
    }

    pub(super) fn send(&mut self, request: Request, now: Time) {
        self.owed += 1;
        self.allowance = allowance(&request);
        self.awaited_until = self.awaited_until.min(now + self.allowance);
        self.needs_poll = true;
        self.link.send(request);
    }

    pub(super) fn withdraw(&mut self, tag: RequestTag) -> bool {
        let withdrawn = self.link.withdraw(tag);
        self.owed -= usize::from(withdrawn);
        self.was_passed_over |= withdrawn;
        withdrawn
    }

    /// Replaces the connection, in case the address leads elsewhere by now.
    pub(super) fn redial(&mut self) {
        (self.must_redial, self.needs_poll) = (true, true);
        // Otherwise its old server would go on counting here, and not at its own address.
        self.run = None;
    }

    /// Fills `events`, which must be empty.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        // An idle link stops dialling, so the slowest server might otherwise never get to connect.
        if std::mem::take(&mut self.was_passed_over) && self.owed == 0 {
            let ping = Request {
                tag: OWN_PING,
                op: Op::Ping,
                timeout: self.allowance * 2,
                is_retry: false,
            };
            self.send(ping, Time::now());
        }
        (self.polled, self.needs_poll) = (Time::now(), false);
        if std::mem::take(&mut self.must_redial) {
            let error = Error::unavailable("its address is being looked up again");
            self.link.hang_up(&error, events);
        }
        // Read first: a connection that opens during this poll has no replies yet.
        self.process = self.link.process();
        self.link.poll(cx, events);
        for event in events {
            let Event::Outcome(_, outcome) = event else {
                continue;
            };
            self.owed -= 1;
            self.awaited_until = match outcome {
                Outcome::Failed { error, .. } if error.is_transient() => Time::ZERO,
                _ if self.owed == 0 => Time::NEVER,
                _ => self.polled + self.allowance,
            };
        }
    }

    pub(super) fn needs_poll(&self) -> bool {
        self.needs_poll
    }

    /// Until when what it owes is worth waiting for, if it still was at the last poll.
    pub(super) fn awaited_until(&self) -> Option<Time> {
        self.if_pending(self.awaited_until)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.flushing_until().is_none()
    }

    fn flushing_until(&self) -> Option<Time> {
        self.if_pending(self.awaited_until + LAST_CHANCE)
    }

    fn if_pending(&self, until: Time) -> Option<Time> {
        (self.owed > 0 && until > self.polled).then_some(until)
    }

    pub(super) fn next_wake(&self) -> Time {
        (self.link.next_wake()).min(self.flushing_until().unwrap_or(Time::NEVER))
    }
}

/// How long a server may be silent before a round that can do without it does.
pub(super) fn allowance(request: &Request) -> Duration {
    request.timeout / 2
}
