//! One claim on three servers. The test says what each answers, and when.

mod identity;
mod leftovers;
mod restoring;
mod slow_servers;

use std::time::Duration;

use super::rig::{Answer, Rig, TIMEOUT, TTL, error, failure, is_pending, ms, mutex};
use crate::engine::{Acquisition, Command, Redlock, Wait};
use crate::error::ErrorKind::{InvalidInput, PermissionDenied, Unavailable, Unsupported};
use crate::error::{ErrorKind, LossReason};
use crate::protocol::{ClaimKind, Event, Id, Op, Outcome, QuorumOp, Request, Response, Vote};

const ID: Id = 1;
const SILENCE_LIMIT: Duration = ms(500);
const GRANTED: Vote = Vote::Granted { token: 1 };
const BUSY: Vote = Vote::Busy { holder: 7 };
const YOUNG: Vote = Vote::Young { seconds_left: 4 };

fn redlock(servers: usize, min_replicas: u32) -> Result<Redlock, ErrorKind> {
    let addresses = ["a", "b", "c"][..servers].iter().map(|&it| it.into());
    Redlock::new(addresses.collect(), TTL, min_replicas).map_err(|error| error.kind())
}

/// What the claim asks of one server among these requests.
fn ops_for(
    server: usize,
    requests: &[(usize, Request)],
) -> impl DoubleEndedIterator<Item = QuorumOp> {
    requests.iter().filter_map(move |(to, it)| match it.op {
        Op::Quorum(_, op, _) if (*to, it.tag.id) == (server, ID) => Some(op),
        _ => None,
    })
}

impl Rig {
    fn on_quorum() -> Self {
        Self::with(|it| it.redlock = redlock(3, 0).ok())
    }

    /// Every server has its vote to answer.
    fn voting(wait: Wait) -> (Self, Answer<Acquisition>) {
        let mut rig = Self::on_quorum();
        let answer = rig.ask(ID, mutex("job"), wait);
        rig.sent.clear();
        (rig, answer)
    }

    /// The last server's vote has not left, so it can be withdrawn.
    fn voting_while_dialling_the_last() -> (Self, Answer<Acquisition>) {
        let mut rig = Self::on_quorum();
        let answer = rig.ask(ID, mutex("job"), Wait::No);
        rig.outbox.unsent = rig.sent.split_off(2);
        (rig, answer)
    }

    /// Granted by the first `servers`, while the rest have yet to vote.
    fn holding(servers: usize) -> Self {
        let (mut rig, mut answer) = Self::voting(Wait::No);
        rig.votes(&[GRANTED; 3][..servers]);
        rig.finds(&[true; 3][..servers]);
        assert!(answer.try_recv().unwrap().unwrap().granted().is_some());
        rig.sent.clear();
        rig
    }

    fn vote(&mut self, server: usize, vote: Vote) {
        self.reply_from(server, ID, Response::Vote(server as u64, vote));
    }

    /// The first servers answer, and the engine then takes a turn.
    fn votes(&mut self, votes: &[Vote]) {
        (votes.iter().enumerate()).for_each(|(server, &vote)| self.vote(server, vote));
        self.turn();
    }

    fn finds(&mut self, have_key: &[bool]) {
        for (server, &has_key) in have_key.iter().enumerate() {
            self.reply_from(server, ID, Response::Found(has_key));
        }
        self.turn();
    }

    fn fails(&mut self, server: usize, kind: ErrorKind, may_have_run: bool) {
        let outcome = Outcome::failed(error(kind), may_have_run);
        self.hear(server, Event::Outcome(ID, outcome));
    }

    /// The claim's request that this server has yet to answer.
    fn request_for(&self, server: usize) -> Option<QuorumOp> {
        let last = ops_for(server, &self.sent).next_back();
        last.filter(|_| self.outbox.out.contains(&(server, ID)))
    }

    fn has_renewed(&mut self) -> bool {
        self.reports().iter().any(|it| it.starts_with("renewed"))
    }

    fn is_voting(&self) -> bool {
        matches!(self.request_for(0), Some(QuorumOp::Vote { .. }))
    }
}

#[test]
fn a_quorum_takes_three_servers_no_replicas_and_only_mutexes() {
    assert_eq!(redlock(2, 0).err(), Some(InvalidInput));
    assert_eq!(redlock(3, 1).err(), Some(Unsupported));

    let (mut rig, mut options) = (Rig::on_quorum(), mutex("job"));
    options.lock.kind = ClaimKind::Read;
    failure(&mut rig.ask(ID, options, Wait::Forever), Unsupported);
    assert!(rig.senders().is_empty());
}

#[test]
fn the_highest_token_of_the_vote_is_sealed() {
    let (mut rig, _answer) = Rig::voting(Wait::No);

    rig.votes(&[5, 9, 7].map(|token| Vote::Granted { token }));

    assert_eq!(rig.request_for(0), Some(QuorumOp::Seal { token: 9 }));
}

#[test]
fn an_error_says_what_kept_each_server_from_counting() {
    let (mut rig, mut answer) = Rig::voting(Wait::No);
    rig.fails(1, PermissionDenied, false);
    rig.votes(&[YOUNG]);

    rig.time_until_answered(&answer);

    let error = answer.try_recv().unwrap().unwrap_err();
    let cause = "no quorum, which takes 2 of the 3 servers (a: up for less than max_ttl, so it \
        votes only in 4 s; b: so says the server; c: no answer)";
    assert_eq!((error.kind(), error.cause_text()), (Unavailable, cause));
    assert!(error.remedy().contains("max_ttl"));
    assert!(std::error::Error::source(&error).is_some());
}

#[test]
fn an_error_names_the_servers_that_did_not_seal() {
    let (mut rig, mut answer) = Rig::voting(Wait::No);
    rig.votes(&[GRANTED; 3]);
    rig.finds(&[true, false, false]);
    rig.finds(&[true, false, false]);

    rig.time_until_answered(&answer);

    let lacking = "(b: it does not have the grant; c: it does not have the grant)";
    assert!(failure(&mut answer, Unavailable).ends_with(lacking));
}

#[test]
fn lasting_errors_that_rule_out_a_majority_end_the_wait() {
    let (mut rig, mut answer) = Rig::voting(Wait::Forever);
    (1..3).for_each(|server| rig.fails(server, PermissionDenied, false));

    rig.votes(&[YOUNG]);

    assert!(failure(&mut answer, PermissionDenied).starts_with("no quorum"));
}

#[test]
fn a_try_is_busy_at_once_if_a_rival_has_a_majority() {
    let (mut rig, mut answer) = Rig::voting(Wait::No);
    rig.votes(&[BUSY; 2]);

    rig.vote(2, BUSY);
    rig.turn();

    assert!(matches!(answer.try_recv(), Ok(Ok(Acquisition::Busy))));
}

#[test]
fn a_try_votes_on_against_new_rivals_and_three_more_times_against_the_same() {
    let (mut rig, mut answer) = Rig::voting(Wait::No);

    for last in [3, 4, 5, 6, 7, 7, 7, 7] {
        assert!(is_pending(&answer));
        let pause = rig.time_until(|rig| rig.outbox.out.len() == 3);
        assert_eq!(
            pause.is_zero(),
            last == 3,
            "only the first vote has no pause"
        );
        rig.pass(ms(50));
        rig.votes(&[1, 2, last].map(|holder| Vote::Busy { holder }));
    }

    assert!(matches!(answer.try_recv(), Ok(Ok(Acquisition::Busy))));
}

#[test]
fn a_waiters_pauses_grow_with_its_wait_and_further_while_the_vote_is_split() {
    for (holders, window) in [([1, 1, 2], ms(100)), ([1, 2, 3], ms(1000))] {
        let (mut rig, _answer) = Rig::voting(Wait::Forever);
        let (mut waited, mut longest) = (Duration::ZERO, Duration::ZERO);

        for _ in 0..80 {
            rig.votes(&holders.map(|holder| Vote::Busy { holder }));
            let pause = rig.time_until_sent();
            assert!(pause <= (waited / 2).clamp(ms(4), window));
            (waited, longest) = (waited + pause, longest.max(pause));
        }

        assert!(longest > window / 2);
    }
}

#[test]
fn after_a_stall_every_reply_that_has_come_counts() {
    let mut rig = Rig::holding(3);
    let mut released = rig.release(ID, None);

    rig.now = rig.now + SILENCE_LIMIT * 2;
    rig.finds(&[true, false, false]);

    let error = released.try_recv().unwrap().unwrap_err();
    assert_eq!(error.loss_reason(), Some(LossReason::Vanished));
}

#[test]
fn undoing_a_split_vote_counts_towards_the_pause_of_a_claim_that_does_not_wait() {
    let (mut rig, _answer) = Rig::voting(Wait::No);
    rig.votes(&[GRANTED, Vote::Busy { holder: 1 }, Vote::Busy { holder: 2 }]);
    assert_eq!(rig.request_for(0), Some(QuorumOp::Release));

    rig.now = rig.now + SILENCE_LIMIT;
    rig.finds(&[true]);

    assert!(rig.is_voting());
}

#[test]
fn a_closed_connection_is_no_reason_to_renew() {
    let mut rig = Rig::holding(3);

    rig.hear(0, Event::Disconnected);

    assert_eq!(rig.time_until_sent(), TTL / 3);
}
