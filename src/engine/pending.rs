//! The one request that a claim or query has out at a time, and the pace of its retries.

use std::time::Duration;

use crate::Error;
use crate::net::{Request, RequestTag, Transport};
use crate::protocol::{Id, Op};
use crate::time::Time;

const MIN_TIMEOUT: Duration = Duration::from_millis(10);
/// However long a caller would wait, a dead socket is not worth more than this.
const MAX_TIMEOUT: Duration = Duration::from_secs(10);

/// What a state machine needs of the world for one step.
pub(super) struct World<'a> {
    pub(super) now: Time,
    pub(super) transport: &'a mut dyn Transport,
    pub(super) request_timeout: Duration,
    /// Whether the inbox is subscribed.
    pub(super) listening: bool,
    pub(super) closing: bool,
    /// Why the client's last request could not be served, if none has been since.
    pub(super) trouble: Option<&'a Error>,
}

/// Retries would reorder two requests of one claim, so there is never more than one.
#[derive(Debug)]
pub(super) struct PendingRequest {
    pub(super) id: Id,
    /// The `due` of the request that is out.
    out: Option<Time>,
    /// When the next request should go.
    next: Time,
    /// Failures since the last reply.
    failures: u32,
    timeout: Duration,
}

impl PendingRequest {
    /// An errand whose work must be done `within` this long. It leaves time for several attempts.
    pub(super) fn new(id: Id, within: Duration) -> Self {
        Self {
            id,
            out: None,
            next: Time::ZERO,
            failures: 0,
            timeout: (within / 3).clamp(MIN_TIMEOUT, MAX_TIMEOUT),
        }
    }

    pub(super) fn is_out(&self) -> bool {
        self.out.is_some()
    }

    /// When the next request should go, if none is out.
    pub(super) fn next(&self) -> Time {
        if self.is_out() {
            Time::NEVER
        } else {
            self.next
        }
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(super) fn schedule(&mut self, at: Time) {
        self.next = at;
    }

    pub(super) fn send(&mut self, world: &mut World<'_>, due: Time, op: Op) {
        self.out = Some(due);
        world.transport.send(Request {
            tag: RequestTag { due, id: self.id },
            op,
            timeout: self.timeout,
            is_retry: self.failures > 0,
        });
    }

    /// Takes back the request that is out, if it has not been sent.
    pub(super) fn withdraw(&mut self, world: &mut World<'_>) {
        let id = self.id;
        (self.out).take_if(|&mut due| world.transport.withdraw(RequestTag { due, id }));
    }

    pub(super) fn answered(&mut self) {
        self.out = None;
        self.failures = 0;
    }

    /// The first retry goes at once, since a closed socket is mended by reconnecting.
    pub(super) fn failed(&mut self, now: Time) {
        self.out = None;
        self.next = match self.failures {
            0 => now,
            _ => now + self.timeout / 8,
        };
        self.failures = self.failures.saturating_add(1);
    }
}
