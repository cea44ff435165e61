//! Looking at a lock, and breaking one of its grants.

use super::rig::{Claim, NAME, Rig};
use crate::error::ErrorKind::Conflict;
use crate::protocol::ClaimKind::{Mutex, Read, Redisson, Write};
use crate::protocol::{Op, RawStatus, Response};

impl Rig {
    fn status(&mut self) -> RawStatus {
        let asker = self.claim(0, 0);
        match self.send(&asker, Op::Status(self.key.clone())) {
            Ok(Response::Status(status)) => *status,
            other => panic!("{other:?}"),
        }
    }

    fn breaks(&mut self, token: u64) -> bool {
        let asker = self.claim(0, 0);
        self.send(&asker, Op::Break(self.key.clone(), token))
            .unwrap()
            == Response::Found(true)
    }
}

fn is_owner(text: &str, claim: &Claim) -> bool {
    text.starts_with(&format!("{}:", claim.id))
}

#[test]
fn a_grant_of_each_kind_is_shown_and_is_broken_only_by_its_token() {
    for (kind, called) in [(Mutex, "mutex"), (Write, "rwlock"), (Redisson, "redisson")] {
        let mut rig = Rig::new(kind);
        let free = rig.status();
        assert_eq!((&*free.kind, free.holders.0, rig.breaks(1)), ("", 0, false));
        let holder = rig.claim(1, 5000);
        let token = rig.take(&holder);
        let waiter = rig.waiter(2, 9000);
        rig.pass(1000);

        let status = rig.status();
        let (owner, shown, left) = &status.holders.1[0];
        assert_eq!((&*status.kind, *shown, *left), (called, token, 4000));
        assert_eq!(is_owner(owner, &holder), kind != Redisson);
        assert_eq!((status.holders.0, status.waiters.0), (1, 1));
        assert!(is_owner(&status.waiters.1[0].0, &waiter));

        assert!(!rig.breaks(token + 1));
        assert!(!rig.told().checks.contains(&holder.id));
        assert!(rig.breaks(token));
        let told = rig.told();
        assert!(told.checks.contains(&holder.id));
        assert_eq!(told.grants.contains(&waiter.id), kind != Redisson);
    }
}

#[test]
fn a_redisson_lock_is_broken_although_its_holder_does_not_listen() {
    let mut rig = Rig::new(Redisson);
    let holder = rig.claim(1, 5000);
    let token = rig.take(&holder);
    rig.disconnect(1);

    assert!(rig.breaks(token));
}

#[test]
fn another_librarys_holder_has_no_token_and_is_never_broken() {
    let java = |thread: u64| format!("0c0ffee0-0000-4000-8000-000000000001:{thread}");
    let [low, high] = [999_999_999_999_999, 1 << 53];
    for (lock, token, kind) in [
        (&["SET", NAME, "theirs"][..], 0, "foreign"),
        (&["HSET", NAME, &java(low), "1"], low, "redisson"),
        (&["HSET", NAME, &java(high), "1"], high, "redisson"),
        (&["HSET", NAME, &(java(7) + ":write"), "1"], 7, "redisson"),
    ] {
        let mut rig = Rig::new(Mutex);
        rig.redis(lock);
        let (asker, key) = (rig.claim(0, 0), rig.key.clone());
        let with_no_ttl = rig.send(&asker, Op::Status(key));
        assert_eq!(with_no_ttl.unwrap_err().kind(), Conflict);
        rig.redis(&["PEXPIRE", NAME, "700"]);

        assert!(!rig.breaks(token));

        let status = rig.status();
        let holders = (1, vec![(String::new(), 0, 700)]);
        assert_eq!((&*status.kind, status.holders), (kind, holders));
    }
}

#[test]
fn the_living_are_counted_in_full_and_a_hundred_are_named() {
    let mut rig = Rig::new(Read);
    rig.crowd(0, 1000, 5);
    rig.crowd(0, 9000, 120);
    rig.kind = Write;
    rig.crowd(1, 1000, 5);
    let waiters = rig.crowd(1, 9000, 110);
    rig.pass(1000);

    let status = rig.status();

    assert_eq!((status.holders.0, status.holders.1.len()), (120, 100));
    assert_eq!((status.waiters.0, status.waiters.1.len()), (110, 100));
    assert!(is_owner(&status.waiters.1[0].0, &waiters[0]));
}

#[test]
fn a_waiter_that_is_set_aside_is_shown_in_its_place() {
    let mut rig = Rig::new(Mutex);
    let holder = rig.holder(0, 9000);
    let [absent, _] = [1, 2].map(|client| rig.waiter(client, 9000));
    rig.disconnect(1);
    rig.leave(&holder);

    for time in [0, 600] {
        rig.pass(time);
        let (count, rows) = rig.status().waiters;
        assert_eq!(count, 2);
        assert!(is_owner(&rows[0].0, &absent));
    }
}
