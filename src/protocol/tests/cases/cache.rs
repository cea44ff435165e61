//! Cache entries, and the waking of those who wait for a load.

use std::sync::Arc;

use super::rig::{Claim, Rig, ids, ms};
use crate::protocol::ClaimKind::Load;
use crate::protocol::{CacheEntry, ClaimOp, NewEntry, Op, Response};

fn entry(value: u8, fresh_for: u64, stale_for: u64) -> NewEntry {
    NewEntry {
        value: Some(Arc::from([value])),
        fresh_for: ms(fresh_for),
        stale_for: ms(stale_for),
    }
}

impl Rig {
    fn of_entry() -> Self {
        let mut rig = Self::new(Load);
        rig.key = rig.clients[0].entry("users", "7");
        rig
    }

    fn put(&mut self, id: u64, entry: NewEntry, is_retry: bool) {
        let put = Op::CachePut(self.key.clone(), entry);
        self.run(0, [(id, put)], is_retry).remove(0).unwrap();
    }

    fn entry(&mut self) -> Option<CacheEntry> {
        let read = Op::CacheGetFresh(self.key.clone());
        match self.run(0, [(0, read)], false).remove(0) {
            Ok(Response::Entry(entry)) => entry,
            other => panic!("{other:?}"),
        }
    }

    /// The value, and whether it is fresh.
    fn value(&mut self) -> Option<(u8, bool)> {
        let entry = self.entry()?;
        Some((entry.value().unwrap()?[0], entry.is_fresh()?))
    }

    fn stores(&mut self, loader: &Claim, token: u64, entry: NewEntry) -> bool {
        let store = Op::CacheStore(loader.lock.clone(), token, entry);
        self.send(loader, store).unwrap() == Response::Found(true)
    }

    fn finds_entry(&mut self, claim: &Claim) -> bool {
        let reply = self.ask(claim, ClaimOp::Acquire { wait: true });
        matches!(reply, Response::Entry(Some(_)))
    }
}

#[test]
fn an_entry_is_fresh_and_then_stale_and_only_a_fresh_one_spares_a_load() {
    let mut rig = Rig::of_entry();
    let claim = rig.claim(1, 9000);
    rig.put(1, entry(1, 100, 50), false);

    rig.pass(99);
    assert_eq!(rig.value(), Some((1, true)));
    assert!(rig.finds_entry(&claim));
    rig.pass(1);
    assert_eq!(rig.value(), Some((1, false)));
    rig.take(&claim);
    rig.pass(51);
    assert_eq!(rig.value(), None);
}

#[test]
fn an_entry_that_cannot_be_stale_says_so_to_a_plain_read() {
    let mut rig = Rig::of_entry();
    rig.put(1, entry(1, 100, 0), false);
    rig.pass(100);

    let read = rig.run(0, [(0, Op::CacheGet(rig.key.clone()))], false);

    assert!(matches!(&read[0], Ok(Response::Entry(Some(it))) if it.is_fresh() == Some(true)));
    assert_eq!(rig.value(), Some((1, true)));
}

#[test]
fn a_put_revokes_the_load_and_wakes_its_loader_and_its_waiters() {
    let mut rig = Rig::of_entry();
    let loader = rig.claim(1, 9000);
    let token = rig.take(&loader);
    let waiter = rig.waiter(2, 9000);

    rig.put(1, entry(1, 100, 0), false);

    assert_eq!(rig.told().checks, [waiter.id, loader.id]);
    assert!(!rig.stores(&loader, token, entry(2, 100, 0)));
    assert_eq!(rig.value(), Some((1, true)));
}

#[test]
fn a_load_that_is_not_to_be_kept_removes_the_stale_entry_and_is_handed_on() {
    let mut rig = Rig::of_entry();
    rig.put(1, entry(1, 100, 900), false);
    rig.pass(100);
    let loader = rig.claim(1, 9000);
    let token = rig.take(&loader);
    let waiter = rig.waiter(2, 9000);

    assert!(rig.stores(&loader, token, NewEntry::default()));

    assert_eq!((rig.value(), rig.told().grants), (None, vec![waiter.id]));
}

#[test]
fn only_a_put_that_is_sent_again_leaves_a_receipt_which_voids_its_first_copy() {
    for (is_retry, expected) in [(true, None), (false, Some((1, true)))] {
        let mut rig = Rig::of_entry();
        rig.put(1, entry(1, 100, 0), is_retry);
        rig.put(2, NewEntry::default(), false);

        rig.put(1, entry(1, 100, 0), false);

        assert_eq!(rig.value(), expected);
    }
}

#[test]
fn an_eviction_spares_an_entry_that_has_been_replaced() {
    let mut rig = Rig::of_entry();
    let read = [1, 2].map(|value| {
        rig.put(value.into(), entry(value, 100, 0), false);
        rig.entry().unwrap()
    });

    for (entry, is_current) in read.into_iter().zip([false, true]) {
        let reply = rig.run(0, [(0, Op::CacheEvict(rig.key.clone(), entry))], false);
        assert!(matches!(reply[0], Ok(Response::Found(found)) if found == is_current));
        assert_eq!(rig.value().is_none(), is_current);
    }
}

#[test]
fn waiters_are_woken_128_at_a_time_and_each_that_looks_wakes_more() {
    for (count, calls) in [(128, 1), (129, 2), (300, 3)] {
        let mut rig = Rig::of_entry();
        let loader = rig.claim(1, 9000);
        let token = rig.take(&loader);
        let waiters = Vec::from_iter((0..count).map(|_| rig.waiter(2, 9000)));

        assert!(rig.stores(&loader, token, entry(1, 100, 0)));

        let mut woken = rig.told().checks;
        for _ in 1..calls {
            assert!(woken.len() < count + 2 && rig.waiters() > 0);
            assert!(rig.finds_entry(&waiters[0]));
            woken.extend(rig.told().checks);
        }
        woken.sort_unstable();
        woken.dedup();
        assert_eq!((woken, rig.waiters()), (ids(&waiters), 0));
    }
}

#[test]
fn the_dead_behind_a_full_call_of_waiters_go_unwoken() {
    let mut rig = Rig::of_entry();
    rig.holder(1, 9000);
    for ttl in [[9000; 128], [1000; 128]].concat() {
        rig.waiter(2, ttl);
    }
    rig.pass(1001);

    rig.put(1, NewEntry::default(), false);

    assert_eq!((rig.told().checks.len(), rig.waiters()), (128 + 1, 0));
    rig.holder(1, 9000);
}

#[test]
fn a_waiter_that_is_woken_and_finds_no_entry_starts_the_next_load() {
    let mut rig = Rig::of_entry();
    rig.holder(1, 9000);
    let waiters = Vec::from_iter((0..130).map(|_| rig.waiter(2, 9000)));
    rig.put(1, NewEntry::default(), false);
    rig.told();

    let newcomer = rig.waiter(3, 9000);

    let grants = rig.told().grants;
    assert!(grants.len() == 1 && ids(&waiters).contains(&grants[0]));
    assert!(!rig.finds_entry(&newcomer));
}
