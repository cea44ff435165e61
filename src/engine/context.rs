//! What all the claims and queries of a client share.

use std::time::Duration;

use super::answers::{Answers, DueAnswer};
use super::channels::Channels;
use super::lines::Lines;
use super::outbox::Outbox;
use super::quorum::{QuorumContext, Redlock};
use super::writes::OpenInserts;
use crate::error::Error;
use crate::protocol::Outcome;
use crate::time::Time;

#[cfg_attr(test, derive(Debug))]
pub(crate) struct EngineOptions {
    pub(crate) request_timeout: Duration,
    /// Not with `min_replicas`: replicas confirm only what the waiter's own connection has written.
    pub(crate) trusts_handoffs: bool,
    /// How many waiters for one name may be at the server.
    pub(crate) max_waiters: usize,
    /// Set on a quorum.
    pub(crate) redlock: Option<Redlock>,
    pub(crate) rng: fastrand::Rng,
}

#[cfg_attr(test, derive(Debug))]
pub(super) struct ClientState {
    pub(super) options: EngineOptions,
    /// Whether the inbox is subscribed.
    pub(super) listening: bool,
    pub(super) channels: Channels,
    pub(super) lines: Lines,
    pub(super) answers: Answers,
    pub(super) inserts: OpenInserts,
    /// Why the client's last request could not be served, if none has been since.
    pub(super) last_error: Option<Error>,
    /// Set by a shutdown.
    pub(super) stop_by: Option<Time>,
}

impl ClientState {
    pub(super) fn new(options: EngineOptions) -> Self {
        Self {
            lines: Lines::new(options.max_waiters),
            options,
            listening: false,
            answers: Answers::default(),
            channels: Channels::default(),
            inserts: OpenInserts::default(),
            last_error: None,
            stop_by: None,
        }
    }

    pub(super) fn is_closing(&self) -> bool {
        self.stop_by.is_some()
    }

    /// Passes on the outcome of any request.
    pub(super) fn note(&mut self, outcome: Outcome) -> Outcome {
        self.last_error = match &outcome {
            Outcome::Failed { error, .. } if error.is_outage() => Some(error.clone()),
            _ => None,
        };
        outcome
    }
}

/// What a state machine needs for one step.
pub(super) struct Context<'a> {
    pub(super) now: Time,
    pub(super) outbox: &'a mut dyn Outbox,
    pub(super) client: &'a mut ClientState,
}

impl<'a> Context<'a> {
    pub(super) fn new(now: Time, outbox: &'a mut dyn Outbox, client: &'a mut ClientState) -> Self {
        Self {
            now,
            outbox,
            client,
        }
    }

    pub(super) fn answer(&mut self, answer: DueAnswer) {
        self.client.answers.push(answer);
    }

    pub(super) fn request_timeout(&self) -> Duration {
        self.client.options.request_timeout
    }

    pub(super) fn quorum(&mut self) -> Option<QuorumContext<'_>> {
        Some(QuorumContext {
            redlock: self.client.options.redlock.as_mut()?,
            rng: &mut self.client.options.rng,
            now: self.now,
            outbox: self.outbox,
        })
    }
}
