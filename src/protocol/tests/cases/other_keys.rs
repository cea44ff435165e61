//! Keys that hold something else than the kind of lock that is asked for.

use super::rig::{NAME, Rig, ms};
use crate::error::ErrorKind::Conflict;
use crate::memory::store::Frame;
use crate::protocol::ClaimKind::{self, Mutex, Permits, Redisson, Write};
use crate::protocol::tests::counter_key;
use crate::protocol::{Attempt, ClaimOp, Op, QuorumOp, Response, Vote};

const SEMAPHORE: ClaimKind = Permits { count: 1, limit: 1 };
const JAVA: &str = "0c0ffee0-0000-4000-8000-000000000001:7";

/// When a waiter of this kind is to check in, or else why it cannot wait. A try must agree, and
/// neither may touch the key.
fn answer(rig: &mut Rig, kind: ClaimKind) -> Result<u64, String> {
    rig.kind = kind;
    let key = |rig: &mut Rig| ["TYPE", "PTTL"].map(|command| rig.redis(&[command, NAME]));
    let (before, tried) = (key(rig), rig.try_lock());
    let claim = rig.claim(1, 9000);
    let answer = match tried {
        Ok(reply) => {
            assert_eq!(reply, Response::Busy);
            Ok(rig.wait(&claim))
        }
        Err(error) => {
            assert_eq!(error.kind(), Conflict, "{error}");
            Err(error.cause_text().to_owned())
        }
    };
    assert!(!rig.leave(&claim));
    assert_eq!(key(rig), before);
    answer
}

#[track_caller]
fn assert_conflict(answer: Result<u64, String>, cause: &str) {
    let found = answer.unwrap_err();
    assert!(found.contains(cause), "{found}");
}

#[test]
fn another_librarys_holder_is_polled_for_unless_its_release_will_be_announced() {
    let locks: [&[&str]; 3] = [
        &["SET", NAME, "theirs"],
        &["HSET", NAME, JAVA, "1"],
        &["HSET", NAME, "mode", "read", &JAVA.replace("0c", "fc"), "1"],
    ];
    for lock in locks {
        for kind in [Mutex, Write, Redisson] {
            let mut rig = Rig::new(kind);
            rig.redis(lock);
            assert_conflict(answer(&mut rig, kind), "no TTL");

            rig.redis(&["PEXPIRE", NAME, "700"]);

            let is_announced = kind == Redisson && lock[0] == "HSET";
            assert_eq!(
                answer(&mut rig, kind),
                Ok(if is_announced { 701 } else { 26 })
            );
        }
    }
}

#[test]
fn data_is_no_lock_whatever_its_ttl() {
    for (command, held) in [
        (&["HSET", NAME, "field", JAVA][..], "holds a hash"),
        (&["ZADD", NAME, "-1", "member"], "holds a zset"),
        (&["RPUSH", NAME, "item"], "holds a list"),
    ] {
        for kind in [Mutex, Write, Redisson] {
            let mut rig = Rig::new(kind);
            rig.redis(command);
            rig.redis(&["PEXPIRE", NAME, "700"]);

            assert_conflict(answer(&mut rig, kind), held);
        }
    }
}

#[test]
fn a_name_keeps_its_kind_except_between_a_mutex_and_a_redisson_lock() {
    let mut rig = Rig::new(Mutex);
    rig.holder(0, 700);
    assert_conflict(answer(&mut rig, Write), "in use as a mutex");
    assert_eq!(answer(&mut rig, Redisson), Ok(26));
    rig.redis(&["PERSIST", NAME]);
    assert_conflict(answer(&mut rig, Mutex), "no TTL");

    let mut rig = Rig::new(SEMAPHORE);
    rig.holder(0, 700);
    rig.waiter(1, 9000);
    for kind in [Mutex, Write, Redisson] {
        assert_conflict(answer(&mut rig, kind), "in use as a semaphore of 1 permits");
    }
    rig.pass(701);
    assert_conflict(answer(&mut rig, Mutex), "waited for as a semaphore");
}

#[test]
fn a_new_first_is_told_when_the_key_has_become_data() {
    let mut rig = Rig::new(Mutex);
    rig.holder(0, 9000);
    let [first, second] = [1, 2].map(|client| rig.waiter(client, 9000));
    rig.redis(&["DEL", NAME]);
    rig.redis(&["RPUSH", NAME, "item"]);
    rig.redis(&["PEXPIRE", NAME, "9000"]);

    rig.leave(&first);

    assert_eq!(rig.told().checks, [second.id]);
}

#[test]
fn a_queue_that_holds_data_fails_all_but_the_release_of_a_grant() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    rig.redis(&["ZADD", &rig.queue_key(), "1", "member"]);

    assert_eq!(rig.try_lock().unwrap_err().kind(), Conflict);
    assert!(rig.leave(&holder));
    let again = rig.batch(&[holder], ClaimOp::Release { token: None });
    assert_eq!(again[0].as_ref().unwrap_err().kind(), Conflict);
}

#[test]
fn a_counter_that_cannot_give_an_exact_token_grants_nothing() {
    for (stored, is_usable) in [
        ("9000000000000000", true),
        ("9000000000000001", false),
        ("00000000000000001", false),
        ("1e3", false),
    ] {
        let mut rig = Rig::new(Mutex);
        rig.redis(&["SET", &counter_key(), stored]);

        let kind = rig.try_lock().map_err(|error| error.kind());

        let token = 9_000_000_000_000_001;
        let granted = is_usable.then_some(Response::Granted { token });
        assert_eq!(kind, granted.ok_or(Conflict), "{stored}");
    }
}

#[test]
fn a_quorums_server_votes_against_another_librarys_holder_and_spares_data() {
    let mut rig = Rig::new(Mutex);
    let claim = rig.claim(0, 1000);
    let ask = |rig: &mut Rig, op| {
        let reply = rig.send(
            &claim,
            Op::Quorum(claim.lock.clone(), op, Attempt::default()),
        );
        reply.map_err(|error| error.kind())
    };
    let vote = QuorumOp::Vote { max_ttl: ms(1000) };
    rig.pass(2000);

    rig.redis(&["HSET", NAME, JAVA, "1"]);
    assert_eq!(ask(&mut rig, vote), Err(Conflict));
    rig.redis(&["PEXPIRE", NAME, "700"]);
    let reply = ask(&mut rig, vote);
    assert!(matches!(reply, Ok(Response::Vote(_, Vote::Busy { .. }))));

    rig.pass(701);
    rig.redis(&["RPUSH", NAME, "item"]);
    rig.redis(&["PEXPIRE", NAME, "700"]);
    assert_eq!(ask(&mut rig, vote), Err(Conflict));

    rig.pass(701);
    rig.redis(&["SET", &counter_key(), "data"]);
    let restored = ask(&mut rig, QuorumOp::Restore { token: 7 });
    assert_eq!(restored, Ok(Response::Found(true)));
    assert_eq!(rig.number(&["STRLEN", &counter_key()]), 4);
}

#[test]
fn a_holder_finds_its_grant_whoever_waits() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.claim(0, 9000);
    let (token, grant) = (rig.take(&holder), rig.redis(&["GET", NAME]));
    let Frame::Bulk(grant) = grant else {
        panic!("{grant:?}");
    };
    // As a failover can, this hides the grant for long enough for another kind to join the queue.
    rig.redis(&["SET", NAME, "theirs", "KEEPTTL"]);
    rig.kind = Write;
    rig.waiter(1, 9000);
    rig.redis(&["SET", NAME, str::from_utf8(&grant).unwrap(), "KEEPTTL"]);

    assert_eq!(rig.take(&holder), token);
}

#[test]
fn no_waiter_is_handed_a_key_that_has_become_data() {
    for kind in [Mutex, Write, Redisson] {
        let mut rig = Rig::new(kind);
        let holder = rig.holder(0, 9000);
        rig.waiter(1, 9000);
        rig.redis(&["DEL", NAME]);
        rig.redis(&["ZADD", NAME, "1", "member"]);

        assert!(!rig.leave(&holder));

        assert!(rig.told().grants.is_empty());
        assert_eq!(rig.number(&["ZCARD", NAME]), 1);
    }
}

#[test]
fn a_renewal_does_not_extend_the_grant_of_a_successor() {
    for kind in [Mutex, Write, Redisson] {
        let mut rig = Rig::new(kind);
        let earlier = rig.claim(0, 1000);
        let token = rig.take(&earlier);
        rig.pass(1001);
        rig.holder(1, 700);

        let renewal = rig.ask(&earlier, ClaimOp::Renew { token });

        assert_eq!(renewal, Response::Found(false));
        assert_eq!(rig.number(&["PTTL", NAME]), 700);
    }
}
