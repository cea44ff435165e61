//! Follows each claim's requests and replies, and checks that it had the right to make them.

use std::collections::{BTreeMap, BTreeSet};

use super::Quorum;
use super::link::{LinkId, Packet};
use crate::engine::tests::coverage::Path;
use crate::engine::tests::sim::Sim;
use crate::protocol::{Attempt, Id, Op, Outcome, QuorumOp, Request, Response, Vote};
use crate::time::Time;

/// What the network has seen of one claim.
#[derive(Default)]
pub(super) struct ClaimRecord {
    attempt: Attempt,
    /// For each address whose last reply confirmed the key: the process, and the request's send.
    confirmations: BTreeMap<usize, (u64, Time)>,
    /// The addresses that have said that they lack the key.
    pub(super) found_missing: BTreeSet<usize>,
    /// For each server, when it last ran a request that nobody awaited any more.
    pub(super) late_arrivals: BTreeMap<usize, Time>,
    /// The servers that have refused a request for good.
    pub(super) refused_by: BTreeSet<usize>,
    /// A server has drawn it a token that a lost counter would have been above.
    pub(super) drew_below_lost_counter: bool,
    /// The servers on which a rival's key has been in the way of every restore since the last vote.
    pub(super) kept_off: BTreeSet<usize>,
}

impl Sim<Quorum> {
    /// For a request that the engine has just made.
    pub(super) fn check_new_request(&mut self, request: &Request) {
        let Op::Quorum(lock, op, attempt) = &request.op else {
            assert!(
                matches!(request.op, Op::Ping),
                "{request:?} is not for a quorum"
            );
            return self.coverage.note(Path::Ping);
        };
        let (id, now, majority) = (request.tag.id, self.now, self.deployment.majority());
        let user = &self.users[&id];
        let claim = self.deployment.claims.entry(id).or_default();
        match op {
            QuorumOp::Vote { max_ttl } if *attempt > claim.attempt => {
                // The check of a lease's cover counts on a restarted server waiting this long.
                assert_eq!(*max_ttl, self.deployment.max_ttl, "{id}'s max_ttl");
                claim.attempt = *attempt;
                claim.kept_off.clear();
                self.note_asking(id);
            }
            QuorumOp::Restore { .. } => {
                let recent = claim
                    .confirmations
                    .values()
                    .filter(|it| now < it.1 + lock.ttl / 2);
                let processes = BTreeSet::from_iter(recent.map(|it| it.0));
                assert!(
                    processes.len() >= majority,
                    "{id} restores without a majority"
                );
                let is_in_time = user.deadline().is_none_or(|it| now < it.renew_by());
                assert!(is_in_time, "{id} restores after its deadline");
            }
            QuorumOp::Release => {
                let has_guard = user.lease.is_some() && user.unwanted_since.is_none();
                let is_allowed = !has_guard || user.may_be_freed(now);
                assert!(is_allowed, "{id} is released under its owner");
            }
            _ => {}
        }
    }

    /// For a request that is leaving the client.
    pub(super) fn check_written_request(&self, request: &Request) {
        let Op::Quorum(_, op, _) = request.op else {
            return;
        };
        let user = &self.users[&request.tag.id];
        let needs_no_owner = match op {
            QuorumOp::Release => true,
            // What is left of a `min_hold`, rounded up.
            QuorumOp::Renew { lease, .. } => {
                !user.linger().is_zero() && lease.as_millis() <= user.linger().as_millis() + 1
            }
            _ => false,
        };
        let is_allowed = needs_no_owner || user.unwanted_since.is_none();
        assert!(is_allowed, "{} sends {op:?} with no owner", user.owner.id);
    }

    pub(super) fn note_refusal(&mut self, packet: &Packet, id: Id) {
        if let Some(claim) = self.deployment.claims.get_mut(&id) {
            claim.refused_by.insert(packet.connection.server);
            self.users.get_mut(&id).unwrap().was_refused = true;
            self.note_heard(id);
        }
    }

    /// For a request that a server has just run.
    pub(super) fn note_served(
        &mut self,
        packet: &Packet,
        request: &Request,
        reply: &Response,
        is_awaited: bool,
    ) {
        let Op::Quorum(_, op, _) = request.op else {
            return;
        };
        let (quorum, server) = (&mut self.deployment, packet.connection.server);
        let claim = quorum.claims.get_mut(&request.tag.id).unwrap();
        if !is_awaited {
            claim.late_arrivals.insert(server, self.now);
            self.coverage.note(Path::LateRequest);
        }
        match (op, reply) {
            (_, &Response::Vote(_, vote)) => match vote {
                Vote::Granted { token } => {
                    let votes = quorum.servers[server].votes(self.now, quorum.max_ttl);
                    assert!(votes, "server {server} votes too soon after its restart");
                    claim.drew_below_lost_counter |= token <= quorum.servers[server].lost_counter;
                }
                Vote::Busy { .. } => self.note_split_vote(request.tag.id),
                Vote::Young { .. } => self.coverage.note(Path::YoungRefusal),
            },
            (QuorumOp::Restore { .. }, Response::Found(true)) => {
                claim.kept_off.remove(&server);
                self.coverage.note(Path::Restore);
            }
            (QuorumOp::Restore { .. }, _) => {
                claim.kept_off.insert(server);
                self.coverage.note(Path::RefusedRestore);
            }
            _ => {}
        }
    }

    /// For a reply that the engine is about to be given.
    pub(super) fn note_reply(
        &mut self,
        link: LinkId,
        packet: &Packet,
        request: &Request,
        outcome: &Outcome,
    ) {
        let (Op::Quorum(_, op, _), Outcome::Answered { reply, sent }) = (&request.op, outcome)
        else {
            return;
        };
        self.note_heard(request.tag.id);
        let (id, run_id, quorum) = (
            request.tag.id,
            packet.connection.run_id,
            &mut self.deployment,
        );
        let links = quorum.links[link.client]
            .iter()
            .filter_map(|it| it.connection);
        let is_duplicate = links.filter(|it| it.run_id == run_id).count() > 1;
        let claim = quorum.claims.get_mut(&id).unwrap();
        claim.confirmations.remove(&link.address);
        match (op, reply) {
            (_, Response::Vote(_, vote)) => {
                if let Vote::Busy { .. } = vote {
                    self.users.get_mut(&id).unwrap().unheard_since = None;
                }
                self.coverage.note_if(is_duplicate, Path::DuplicateVote);
            }
            (_, Response::Found(false)) => _ = claim.found_missing.insert(link.address),
            (QuorumOp::Seal { .. } | QuorumOp::Renew { .. }, _) => {
                claim.confirmations.insert(link.address, (run_id, *sent));
                let is_renewal = matches!(op, QuorumOp::Renew { .. });
                self.coverage.note_if(is_renewal, Path::Renewal);
                self.coverage
                    .note_if(is_renewal && is_duplicate, Path::DuplicateRenewal);
            }
            _ => {}
        }
    }
}
