//! When a holder renews, how it learns of a loss, and what then happens to its key.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::rig::{DEADLINE, Rig, TIMEOUT, TTL, ms, mutex};
use crate::engine::{Command, LeaseState};
use crate::error::LossReason::{Expired, MaxHold, Released, Shutdown, Vanished};
use crate::protocol::{ClaimOp, Event, Response};
use crate::time::Time;

const GRACE: Duration = ms(900);

fn renewing() -> (Rig, Arc<LeaseState>) {
    let mut rig = Rig::new();
    let lease = rig.hold(1, mutex("job"));
    assert_eq!(rig.time_until_sent(), TTL / 3);
    assert_eq!(rig.claim_ops(), [ClaimOp::Renew { token: 1 }]);
    (rig, lease)
}

fn group(rig: &mut Rig, max_hold: Option<Duration>) -> [Arc<LeaseState>; 2] {
    let leases = [(1, "a"), (2, "b")].map(|(id, name)| rig.hold(id, mutex(name)));
    let mut options = mutex("a");
    options.limits_mut().max_hold = max_hold;
    LeaseState::join(&leases.each_ref(), &options, rig.now);
    (1..=2).for_each(|id| rig.command(Command::LimitsChanged(id)));
    leases
}

#[test]
fn a_renewal_counts_from_when_it_was_sent() {
    let (mut rig, lease) = renewing();
    rig.pass(ms(500));

    rig.reply(1, Response::Found(true));

    assert_eq!(rig.reports(), ["renewed in 500ms, 4.508s left"]);
    assert_eq!(rig.time_until_sent(), TTL / 3 - ms(500));
    let until_lost = rig.time_until(|_| lease.lost().is_cancelled());
    assert_eq!(until_lost, DEADLINE - TTL / 3);
}

#[test]
fn work_has_half_the_grace_after_the_deadline_and_the_key_stays_until_the_guard_goes() {
    let (mut rig, lease) = renewing();
    let mut time_is_up = pin!(lease.time_is_up().notified());
    rig.time_until(|_| lease.lost().is_cancelled());
    assert_eq!(lease.loss(rig.now), Some(Expired));
    rig.reports();
    rig.lose(1);

    rig.pass(GRACE / 2 - ms(1));
    assert_eq!(time_is_up.as_mut().now_or_never(), None);
    rig.pass(ms(1));
    assert_eq!(time_is_up.now_or_never(), Some(()));

    rig.pass(TTL);
    assert_eq!(rig.claim_ops(), []);
    assert!(rig.reports().is_empty());
    rig.command(Command::End(1, None));
    assert_eq!(rig.claim_ops(), [ClaimOp::Release { token: Some(1) }]);
}

#[test]
fn a_key_that_is_gone_leaves_the_work_no_time() {
    let (mut rig, lease) = renewing();
    let time_is_up = lease.time_is_up().notified();

    rig.reply(1, Response::Found(false));

    assert_eq!(lease.loss(rig.now), Some(Vanished));
    assert_eq!(time_is_up.now_or_never(), Some(()));
    assert_eq!(rig.reports(), ["Some(1) ended: Vanished"]);
}

#[test]
fn a_hint_has_a_holder_renew_and_again_if_a_renewal_was_out() {
    let mut rig = Rig::new();
    rig.hold(1, mutex("job"));

    rig.tell(1, None);
    assert_eq!(rig.senders(), [1]);
    rig.hear(0, Event::Disconnected);
    rig.reply(1, Response::Found(true));
    assert_eq!(rig.senders(), [1]);

    rig.reply(1, Response::Found(true));
    assert_eq!(rig.time_until_sent(), TTL / 3);
}

#[test]
fn only_the_first_in_a_run_of_failed_or_overdue_renewals_is_named() {
    let (mut rig, _lease) = renewing();
    rig.pass(TIMEOUT / 3 - ms(1));
    assert!(rig.reports().is_empty());

    rig.pass(ms(1));
    assert_eq!(rig.reports(), ["renewal of Some(1) failed"]);
    rig.lose(1);
    assert_eq!(rig.reports(), ["renewal of None failed"]);

    rig.reply(1, Response::Found(true));
    rig.time_until_sent();
    rig.reports();
    rig.lose(1);
    assert_eq!(rig.reports(), ["renewal of Some(1) failed"]);
}

#[test]
fn a_shutdown_ends_the_lease_and_waits_a_grace_for_its_guard() {
    let mut rig = Rig::new();
    let lease = rig.hold(1, mutex("job"));

    rig.command(Command::Shutdown(TTL));

    assert_eq!(lease.loss(rig.now), Some(Shutdown));
    assert_eq!(rig.engine.stops_at(), rig.now + TTL);
    assert_eq!(rig.time_until(|rig| !rig.engine.has(1)), GRACE);
    assert_eq!(rig.claim_ops(), [], "the work may still be running");
    assert_eq!(rig.engine.stops_at(), Time::ZERO);
}

#[test]
fn an_engine_that_is_dropped_leaves_no_lease_standing() {
    let (rig, lease) = renewing();
    let time_is_up = lease.time_is_up().notified();

    drop(rig);

    assert_eq!(lease.loss(Time::ZERO), Some(Shutdown));
    assert_eq!(time_is_up.now_or_never(), Some(()));
}

#[test]
fn what_is_left_of_a_group_is_freed_after_the_grace() {
    let mut rig = Rig::new();
    let [_gone, left] = group(&mut rig, None);
    rig.tell(1, None);

    rig.reply(1, Response::Found(false));

    assert_eq!(left.loss(rig.now), Some(Vanished));
    let ends = ["Some(1) ended: Vanished", "None ended: Vanished"];
    assert_eq!(rig.reports(), ends);
    let is_released = |rig: &Rig| rig.sent.iter().any(|(_, it)| it.tag.id == 2);
    assert_eq!(rig.time_until(is_released), GRACE);
}

#[test]
fn a_group_that_ends_by_its_own_limit_keeps_its_keys_until_its_guards_go() {
    let mut rig = Rig::new();
    let leases = group(&mut rig, Some(ms(700)));

    assert_eq!(rig.time_until(|_| leases[1].lost().is_cancelled()), ms(700));

    rig.pass(TTL);
    assert_eq!(leases[0].loss(rig.now), Some(MaxHold));
    assert_eq!(rig.claim_ops(), []);
}

#[test]
fn each_of_a_group_that_is_released_reports_its_own_end() {
    let mut rig = Rig::new();
    let leases = group(&mut rig, None);
    leases[0].update(rig.now, |it| it.lose(rig.now, Released));
    rig.tell(1, None);

    (1..=2).for_each(|id| rig.command(Command::End(id, None)));

    let ends = ["Some(1) ended: Released", "Some(2) ended: Released"];
    assert_eq!(rig.reports(), ends);
}
