//! The calls that are made of two claims: a downgrade, and a multi-lock's group.

use super::coverage::Path;
use super::deployment::Deployment;
use super::sim::Sim;
use super::users::{Limits, Stage, User};
use crate::LossReason;
use crate::engine::{Command, LeaseState, Wait};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{ClaimKind, Id};
use crate::time::Time;

impl User {
    /// Whether the engine may release it under its guard, as what is left of a group that is lost.
    pub(super) fn may_be_freed(&self, now: Time) -> bool {
        let loss = self.deadline().and_then(|mut it| it.loss(now));
        self.partner.is_some()
            && loss.is_some_and(|loss| {
                matches!(loss.reason, LossReason::Expired | LossReason::Vanished)
                    && now >= loss.stop_by + self.options.grace() / 2
            })
    }
}

impl<D: Deployment> Sim<D> {
    /// Has a holder ask for the read lock that replaces its write lock, or for a second name.
    pub(super) fn ask_for_more(&mut self, id: Id) {
        let user = self.users.get_mut(&id).unwrap();
        if !user.is_held(self.now) || std::mem::replace(&mut user.is_compound, true) {
            return;
        }
        let (client, name, mut options) = (user.owner.client, user.name, user.options.clone());
        if options.lock.kind == ClaimKind::Write {
            let writer = user.lease.as_ref().unwrap().token;
            options.lock.kind = ClaimKind::ReadBeside { writer };
            options.limits_mut().min_hold = Default::default();
            return self.start_claim(client, name, options, Wait::No, Some(id));
        }
        let other = (name + 1) % self.names.len();
        let is_apart = |kind: &ClaimKind| *kind == ClaimKind::Load || kind.turns() > 1;
        let may_join = |name: usize| !self.names[name].kinds.iter().any(is_apart);
        // A member that the engine frees by itself would linger, with no caller to count that from.
        if other != name && may_join(name) && may_join(other) && options.limits().min_hold.is_zero()
        {
            options.lock.key = self.names[other].key.clone();
            options.lock.kind = self.rng.pick(self.names[other].kinds);
            let wait = self.rng.pick(&[Wait::No, Wait::For(self.ttl * 2)]);
            self.start_claim(client, other, options, wait, Some(id));
        }
    }

    /// For a claim that has just been answered.
    pub(super) fn finish_compound(&mut self, id: Id) {
        let second = &self.users[&id];
        let Some(first_id) = second.follows else {
            return;
        };
        if let ClaimKind::ReadBeside { .. } = second.options.lock.kind {
            return self.let_go(first_id);
        }
        let first = &self.users[&first_id];
        let (Stage::Holding, Stage::Holding) = (&first.stage, &second.stage) else {
            return;
        };
        // A join would pass this loss on to a lease that has no cause to have it.
        if !first.is_held(self.now) {
            return;
        }
        let leases = [first, second].map(|user| user.lease.as_ref().unwrap());
        LeaseState::join(&leases, &first.options, self.now);
        let (client, limits) = (first.owner.client, Limits::from(self.now, &first.options));
        self.coverage.note(Path::Group);
        self.note(format_args!("{first_id} and {id} are a group"));
        for (id, partner) in [(first_id, id), (id, first_id)] {
            let user = self.users.get_mut(&id).unwrap();
            (user.partner, user.limits) = (Some(partner), limits);
        }
        for id in [first_id, id] {
            self.drive(client, |engine, now, outbox| {
                engine.on_command(now, Command::LimitsChanged(id), outbox);
            });
        }
    }

    /// Whether `test` holds for this user, or for the other of its group.
    pub(super) fn any_member(&self, user: &User, test: fn(&Self, &User) -> bool) -> bool {
        test(self, user) || user.partner.is_some_and(|id| test(self, &self.users[&id]))
    }

    pub(super) fn check_group(&mut self, id: Id) {
        let user = &self.users[&id];
        let Some(partner) = user.partner else {
            return;
        };
        let is_told = |it: &User| it.lease.as_ref().unwrap().lost().is_cancelled();
        assert_eq!(
            is_told(user),
            is_told(&self.users[&partner]),
            "{id} and {partner} do not stand and fall together"
        );
        let is_lost = matches!(
            user.seen_loss,
            Some(LossReason::Expired | LossReason::Vanished)
        );
        self.coverage.note_if(is_lost, Path::GroupLoss);
    }
}
