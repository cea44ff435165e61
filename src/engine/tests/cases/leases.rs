//! What the members of a group share, and the tokens that a loss cancels.

use std::sync::mpsc;

use super::rig::{Rig, ms, mutex};
use crate::engine::{LeaseState, LossTokens};
use crate::error::LossReason::{Idle, Vanished};

#[test]
fn a_touch_of_one_member_keeps_the_whole_group_from_being_idle() {
    let (mut rig, mut options) = (Rig::new(), mutex("a"));
    options.limits_mut().idle_timeout = Some(ms(100));
    let leases = [(1, "a"), (2, "b")].map(|(id, name)| rig.hold(id, mutex(name)));
    LeaseState::join(&leases.each_ref(), &options, rig.now);

    leases[0].touch(rig.now + ms(50));

    assert_eq!(leases[1].loss(rig.now + ms(149)), None);
    assert_eq!(leases[1].loss(rig.now + ms(150)), Some(Idle));
    assert!(leases[0].lost().is_cancelled());
}

#[test]
fn a_loss_of_any_member_has_every_token_cancelled_and_the_first_sixteen_apart() {
    let mut rig = Rig::new();
    let leases = [(1, "a"), (2, "b")].map(|(id, name)| rig.hold(id, mutex(name)));
    LeaseState::join(&leases.each_ref(), &mutex("a"), rig.now);
    let (to_cancel, parents) = mpsc::channel();
    let new = || LossTokens::new(move |parent| to_cancel.send(parent).unwrap());
    let source = leases[0].token_slot().get_or_init(new);
    let tokens = Vec::from_iter((0..20).map(|_| source.issue()));

    leases[1].update(rig.now, |it| it.lose(rig.now, Vanished));

    for (index, parent) in parents.try_iter().enumerate() {
        assert!(!tokens[index].is_cancelled());
        parent.cancel();
        assert!(tokens[index].is_cancelled());
    }
    assert!(tokens.iter().all(|it| it.is_cancelled()));
    assert_eq!(source.take_parents().len(), 16);
    assert!(source.parents().is_empty());
}
