//! One claim's dealings with one server.
//!
//! 1. The server has one of the claim's requests at a time, so a release cannot overtake a vote,
//!    unless the link gave that up with its connection.
//! 2. At most one more waits behind it: a later request replaces one that has not been sent. The
//!    link writes only so many to a silent server, and the rest are withdrawn as their claims end,
//!    so what is kept for such a server is bounded.

use std::sync::Arc;

use super::member::Member;
use crate::net::{Outcome, Request, RequestTag};
use crate::protocol::{Op, QuorumOp, Response, Vote};
use crate::time::Time;

/// A request that the link has.
struct Out {
    tag: RequestTag,
    motion: Option<QuorumOp>,
    /// Its outcome belongs to the claim's latest round.
    is_current: bool,
}

#[derive(Default)]
pub(super) struct Seat {
    out: Option<Out>,
    next: Option<Request>,
    /// A request that has ended may have left the claim's key there.
    is_marked: bool,
    /// The process that cast the last vote, if that was a grant. Any other key of the claim's may
    /// have been restored, or have come back from an old snapshot, so it seals nothing.
    pub(super) granted_by: Option<u64>,
    /// In the latest round.
    pub(super) outcome: Option<Outcome>,
    /// The process that the outcome came from.
    answered_by: Option<Arc<str>>,
}

impl Seat {
    /// Makes `request` the one whose outcome counts.
    pub(super) fn ask(&mut self, request: Request, member: &mut Member, now: Time) {
        // A seal is the one request that builds on the one before.
        if !matches!(motion(&request), Some(QuorumOp::Seal { .. })) {
            self.retract(member);
        }
        self.disown();
        self.next = Some(request);
        self.send_next(member, now);
    }

    /// Follows a request that [found no key](Self::lacks_key), in a round that is over.
    pub(super) fn restore(&mut self, request: Request, member: &mut Member, now: Time) {
        (self.outcome, self.granted_by) = (None, None);
        self.ask(request, member, now);
    }

    /// Takes back a request that expiry has made needless. If the server has one, what waits behind
    /// it stays: a frozen server may yet run a vote.
    pub(super) fn lapse(&mut self, member: &mut Member) {
        if self.out.take_if(|out| member.withdraw(out.tag)).is_some() {
            self.next = None;
        }
    }

    /// Takes back whatever has not been sent.
    pub(super) fn retract(&mut self, member: &mut Member) {
        self.next = None;
        self.lapse(member);
        self.disown();
    }

    pub(super) fn hear(&mut self, mut outcome: Outcome, member: &mut Member, now: Time) {
        let Some(out) = self.out.take() else { return };
        match (out.motion, &mut outcome) {
            (Some(QuorumOp::Vote { .. }), Outcome::Answered { reply, .. }) => {
                self.granted_by = match *reply {
                    Response::Vote {
                        server,
                        vote: Vote::Granted { .. },
                    } => Some(server),
                    _ => None,
                };
                self.is_marked |= self.granted_by.is_some();
            }
            (Some(QuorumOp::Seal { .. }), Outcome::Answered { reply, .. })
                if self.granted_by.is_none() =>
            {
                *reply = Response::Found(false);
            }
            (Some(QuorumOp::Release), Outcome::Answered { reply, .. }) => {
                // After a failure in this round, it may be the first copy that removed the key.
                if self.is_marked && self.outcome.is_some() {
                    *reply = Response::Found(true);
                }
                (self.is_marked, self.granted_by) = (false, None);
            }
            (
                _,
                Outcome::Failed {
                    may_have_run: false,
                    ..
                },
            ) => {}
            _ => self.is_marked |= out.may_create_key(),
        }
        if out.is_current {
            (self.outcome, self.answered_by) = (Some(outcome), member.process.clone());
        }
        self.send_next(member, now);
    }

    /// Whether the claim's key may be on the server, or on its way there.
    pub(super) fn may_have_key(&self) -> bool {
        self.is_marked || self.may_be_creating_key()
    }

    pub(super) fn may_be_creating_key(&self) -> bool {
        self.out.as_ref().is_some_and(Out::may_create_key)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.out.is_none()
    }

    pub(super) fn is_restoring(&self) -> bool {
        (self.out.as_ref()).is_some_and(|out| matches!(out.motion, Some(QuorumOp::Restore { .. })))
    }

    /// Whether its last request came to nothing in a way that another need not. A renewal is tried
    /// again after any error, as it is on one server.
    pub(super) fn can_retry(&self, round: Option<QuorumOp>) -> bool {
        let is_renewal = matches!(round, Some(QuorumOp::Renew { .. }));
        self.is_idle()
            && match &self.outcome {
                Some(Outcome::Failed { error, .. }) => is_renewal || error.is_transient(),
                Some(Outcome::Answered {
                    reply: Response::Vote { vote, .. },
                    ..
                }) => matches!(vote, Vote::Young { .. }),
                _ => false,
            }
    }

    pub(super) fn lacks_key(&self) -> bool {
        matches!(&self.outcome, Some(Outcome::Answered { reply, .. }) if *reply == Response::Found(false))
    }

    /// The process that has confirmed the key in the latest round.
    pub(super) fn confirmed_by(&self) -> Option<&str> {
        match &self.outcome {
            Some(Outcome::Answered { reply, .. }) if *reply == Response::Found(true) => {
                self.answered_by.as_deref()
            }
            _ => None,
        }
    }

    fn disown(&mut self) {
        if let Some(out) = &mut self.out {
            out.is_current = false;
        }
    }

    fn send_next(&mut self, member: &mut Member, now: Time) {
        if let Some(request) = self.next.take_if(|_| self.out.is_none()) {
            self.out = Some(Out {
                tag: request.tag,
                motion: motion(&request),
                is_current: true,
            });
            member.send(request, now);
        }
    }
}

impl Out {
    fn may_create_key(&self) -> bool {
        matches!(
            self.motion,
            Some(QuorumOp::Vote { .. } | QuorumOp::Restore { .. })
        )
    }
}

fn motion(request: &Request) -> Option<QuorumOp> {
    match request.op {
        Op::Quorum(_, motion, _) => Some(motion),
        _ => None,
    }
}
