//! How long a round waits for a server, and when it asks one again.

use super::*;

#[test]
fn a_ping_needs_only_a_majority() {
    let mut rig = Rig::on_quorum();
    let mut answer = rig.query(ID, Op::Ping);

    (0..2).for_each(|server| rig.reply_from(server, ID, Response::Pong));
    rig.turn();

    assert_eq!(answer.try_recv().unwrap().unwrap(), Response::Pong);
}

#[test]
fn an_open_vote_asks_a_young_server_again() {
    let (mut rig, _answer) = Rig::voting(Wait::Forever);

    rig.votes(&[YOUNG]);

    assert_eq!(rig.time_until(Rig::is_voting), SILENCE_LIMIT);
}

#[test]
fn an_open_vote_asks_again_only_where_an_error_may_pass() {
    for (kind, asked) in [(Unavailable, &[1][..]), (PermissionDenied, &[])] {
        let (mut rig, _answer) = Rig::voting(Wait::Forever);
        rig.fails(1, kind, false);
        rig.votes(&[GRANTED]);

        rig.pass(SILENCE_LIMIT);

        assert!(rig.sent.iter().map(|(to, _)| to).eq(asked), "{kind:?}");
    }
}

#[test]
fn an_open_renewal_asks_again_after_any_error() {
    let mut rig = Rig::holding(3);
    rig.pass(TTL / 3);
    rig.fails(1, PermissionDenied, false);
    rig.finds(&[true]);

    assert_eq!(rig.time_until_sent(), SILENCE_LIMIT);

    rig.reply_from(1, ID, Response::Found(true));
    rig.turn();
    assert!(rig.has_renewed());
}

#[test]
fn a_renewal_waits_for_the_server_that_decides_it() {
    let mut rig = Rig::holding(3);
    rig.pass(TTL / 3);
    rig.finds(&[true, false]);

    rig.pass(SILENCE_LIMIT * 4);
    rig.reply_from(2, ID, Response::Found(true));
    rig.turn();

    assert!(rig.has_renewed());
}

#[test]
fn only_a_retrys_seal_waits_for_a_slow_voter_and_for_twice_as_long_as_the_vote_took() {
    for (is_retry, votes, waits) in [
        (true, [GRANTED, BUSY, GRANTED], ms(800)),
        (true, [GRANTED, GRANTED, BUSY], SILENCE_LIMIT),
        (false, [GRANTED, BUSY, GRANTED], SILENCE_LIMIT),
    ] {
        let (mut rig, _answer) = Rig::voting(Wait::Forever);
        if is_retry {
            (0..3).for_each(|server| rig.fails(server, Unavailable, false));
            rig.time_until(Rig::is_voting);
        }
        rig.pass(ms(400));
        rig.votes(&votes);

        rig.finds(&[true, false]);

        assert_eq!(rig.time_until_sent(), waits, "{is_retry}, {votes:?}");
        assert_eq!(rig.request_for(0), Some(QuorumOp::Release));
    }
}

#[test]
fn a_release_that_most_servers_have_answered_does_not_wait_out_a_silent_one() {
    let mut rig = Rig::holding(3);
    rig.pass(ms(100));
    let mut released = rig.release(ID, None);

    rig.finds(&[true, false]);

    assert_eq!(rig.time_until_answered(&released), SILENCE_LIMIT);
    released.try_recv().unwrap().unwrap();
}

#[test]
fn a_slow_server_gets_the_seal_only_while_the_lease_lasts() {
    for is_shut_down in [false, true] {
        let mut rig = Rig::holding(2);
        if is_shut_down {
            rig.command(Command::Shutdown(Duration::MAX));
        }

        rig.vote(2, GRANTED);
        rig.turn();

        let seal = (!is_shut_down).then_some(QuorumOp::Seal { token: 1 });
        assert_eq!(rig.request_for(2), seal);
    }
}

#[test]
fn a_slow_server_that_answers_others_does_not_keep_a_waiter_from_trying_again() {
    let (mut rig, _answer) = Rig::voting(Wait::Forever);
    rig.votes(&[BUSY; 2]);

    for ping in ID + 1..ID + 6 {
        let _answer = rig.query(ping, Op::Ping);
        rig.now = rig.now + SILENCE_LIMIT / 2;
        rig.reply_from(2, ping, Response::Pong);
        rig.turn();
    }

    assert!(rig.is_voting());
}

#[test]
fn a_client_that_is_stopping_gives_a_silent_server_a_last_chance() {
    let mut rig = Rig::holding(3);
    rig.command(Command::End(ID, None));
    rig.finds(&[true; 2]);

    rig.command(Command::Shutdown(TIMEOUT));

    assert_eq!(rig.engine.stops_at(), rig.now + SILENCE_LIMIT + ms(500));
    rig.reply_from(2, ID, Response::Found(true));
    assert!(rig.engine.stops_at() <= rig.now);
}

#[test]
fn a_server_is_waited_for_from_its_last_word_unless_its_connection_has_failed() {
    for (kind, waits) in [(PermissionDenied, SILENCE_LIMIT), (Unavailable, ms(0))] {
        let mut rig = Rig::on_quorum();
        let _other = rig.ask(ID + 1, mutex("other"), Wait::No);
        let _answer = rig.ask(ID, mutex("job"), Wait::No);
        rig.votes(&[GRANTED]);
        rig.pass(ms(100));

        let outcome = Outcome::failed(error(kind), false);
        rig.hear(2, Event::Outcome(ID + 1, outcome));
        rig.vote(1, BUSY);

        let is_undoing = |rig: &Rig| rig.request_for(0) == Some(QuorumOp::Release);
        assert_eq!(rig.time_until(is_undoing), waits, "{kind:?}");
    }
}

#[test]
fn a_renewal_that_has_its_majority_does_not_ask_again() {
    let mut rig = Rig::holding(3);
    rig.pass(TTL / 3);
    rig.fails(2, Unavailable, false);

    rig.finds(&[true; 2]);

    assert_eq!(rig.time_until_sent(), TTL / 3);
}

#[test]
fn a_new_round_lets_a_server_that_cannot_be_reached_say_so() {
    let (mut rig, _answer) = Rig::voting(Wait::Forever);

    (0..3).for_each(|server| rig.fails(server, Unavailable, false));
    rig.time_until(Rig::is_voting);

    assert!(rig.sent.iter().all(|(_, it)| !it.is_retry));
}

#[test]
fn a_server_that_is_too_slow_to_be_asked_is_still_dialled() {
    let (mut rig, _answer) = Rig::voting_while_dialling_the_last();

    rig.votes(&[BUSY; 2]);

    let (server, ping) = rig.sent.last().unwrap();
    assert!(matches!(ping.op, Op::Ping));
    assert_eq!((*server, ping.timeout), (2, SILENCE_LIMIT * 2));
}
