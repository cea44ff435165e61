//! What must be true of the claims, on any deployment, judged from outside the engine.

use std::time::Duration;

use super::deployment::Deployment;
use super::keys::{all_keys, expiry};
use super::kinds::fit;
use super::sim::{Scenario, Sim};
use super::users::{Answer, Stage, User};
use crate::engine::Wait;
use crate::protocol::ClaimKind;
use crate::protocol::tests::counter_key;
use crate::time::Time;
use crate::{Error, ErrorKind, LossReason};

impl<D: Deployment> Sim<D> {
    pub(super) fn check_promises(&mut self) {
        for index in 0..self.active.len() {
            let id = self.active[index];
            let user = &self.users[&id];
            self.check_answered_in_time(user);
            let loss = self.check_lease(user);
            self.users.get_mut(&id).unwrap().seen_loss = loss;
            self.check_group(id);
        }
        for name in 0..self.names.len() {
            let users = self.active.iter().map(|id| &self.users[id]);
            let holders = users.filter(|user| {
                let is_held = user.lease.is_some() && user.seen_loss.is_none();
                user.name == name && is_held && !user.key_was_deleted()
            });
            let grants = holders
                .flat_map(|user| &user.lease)
                .map(|it| (it.kind(), it.token));
            assert!(fit(grants), "name {name} has too many valid leases");
        }
        D::check_servers(self);
    }

    /// Gives the loss, if there is one.
    fn check_lease(&self, user: &User) -> Option<LossReason> {
        let (id, lease, mut deadline) = (user.owner.id, user.lease.as_ref()?, user.deadline()?);
        let client = &self.clients[user.owner.client];
        let loss = deadline.loss(self.now).map(|loss| loss.reason);
        let is_final = user.seen_loss.is_none_or(|seen| loss == Some(seen));
        assert!(is_final, "{id} went from {:?} to {loss:?}", user.seen_loss);
        match loss {
            None => {
                assert!(!user.heard_key_is_gone, "{id} is held with no key");
                assert!(!lease.lost().is_cancelled(), "{id} had a false alarm");
                assert!(client.shut_down.is_none(), "{id} is held after a shutdown");
                let limit = user.limits.hold_ends.min(user.limits.idle_at);
                assert!(self.now < limit, "{id} is held beyond its own limit");
                let is_covered = D::is_covered(self, user, deadline.end().0 + user.options.grace());
                assert!(
                    is_covered || user.key_was_deleted(),
                    "{id}'s lease and grace outlast its key"
                );
            }
            Some(reason) => {
                let has_cause = match reason {
                    LossReason::Expired => self.any_member(user, D::may_expire),
                    LossReason::Vanished => self.any_member(user, D::may_vanish),
                    LossReason::MaxHold => self.now >= user.limits.hold_ends,
                    LossReason::Idle => self.now >= user.limits.idle_at,
                    LossReason::Released => !matches!(user.stage, Stage::Holding),
                    LossReason::Transferred => false,
                    LossReason::Shutdown => client.shut_down.is_some() || client.engine.is_none(),
                };
                assert!(has_cause, "{id} has no cause to end as {reason:?}");
            }
        }
        if self.now > deadline.end().0.max(client.paused_until) {
            assert!(lease.lost().is_cancelled(), "{id} was not told");
        }
        loss
    }

    fn check_answered_in_time(&self, user: &User) {
        let client = &self.clients[user.owner.client];
        let (since, limit) = match (&user.stage, user.wait) {
            (Stage::Holding | Stage::Gone, _) => return,
            (Stage::Releasing(_), _) => (user.unwanted_since, self.request_timeout),
            (_, Wait::No) => (Some(user.started), self.request_timeout),
            (_, Wait::For(limit)) => (Some(user.started), limit),
            (_, Wait::Forever) => (user.unheard_since, user.options.lock.ttl),
        };
        let deadline = since.map_or(Time::NEVER, |since| since + limit);
        let is_late = self.now > deadline.max(client.paused_until) && client.engine.is_some();
        assert!(!is_late, "{} has no answer by its deadline", user.owner.id);
    }

    pub(super) fn check_answer(&self, user: &User, answer: &Answer) {
        let (id, waited) = (user.owner.id, self.now.since(user.started));
        match (answer, user.wait) {
            (Ok(Some(_)), _) => assert!(user.is_held(self.now), "{id} is granted a lost lease"),
            (Ok(None), _) if matches!(user.options.lock.kind, ClaimKind::ReadBeside { .. }) => {
                let writer = &self.users[&user.follows.unwrap()];
                let has_grant = D::is_covered(self, writer, self.now);
                assert!(!has_grant, "{id} is refused beside its writer");
            }
            (Ok(None), Wait::No) => {}
            (Ok(None), Wait::For(limit)) => assert!(waited >= limit, "{id} timed out early"),
            (Ok(None), Wait::Forever) => panic!("{id} timed out with no timeout"),
            (Err(error), wait) => {
                let rides_out = wait == Wait::Forever && !self.follows_slower_load(user);
                self.check_error(user, error, rides_out);
            }
        }
    }

    /// A load counts a pause in the queue as silence. That of a longer TTL can use up all of its own.
    fn follows_slower_load(&self, user: &User) -> bool {
        let is_slower = |it: &User| {
            (it.owner.client, it.name) == (user.owner.client, user.name)
                && it.has_asked
                && it.options.lock.ttl > user.options.lock.ttl
        };
        let is_held_back = user.options.lock.kind == ClaimKind::Load && !user.has_asked;
        is_held_back && self.active.iter().any(|id| is_slower(&self.users[id]))
    }

    pub(super) fn check_release(&self, user: &User, answer: &Result<(), Error>) {
        let id = user.owner.id;
        match answer
            .as_ref()
            .map_err(|error| (error, error.loss_reason()))
        {
            Ok(()) if !user.linger().is_zero() => {}
            Ok(()) => assert!(D::is_released(self, user), "{id} is not released"),
            Err((_, Some(LossReason::Vanished))) => {
                assert!(D::may_vanish(self, user), "{id} did not vanish");
            }
            Err((_, Some(_))) => {
                let deadline = user.deadline().unwrap().renew_by();
                assert!(self.now >= deadline, "{id} is called lost inside its lease");
            }
            Err((error, None)) => self.check_error(user, error, false),
        }
    }

    fn check_error(&self, user: &User, error: &Error, rides_out_outages: bool) {
        let has_cause = match (error.kind(), self.scenario) {
            (ErrorKind::Closed, _) => self.clients[user.owner.client].shut_down.is_some(),
            (ErrorKind::Refused, _) => {
                // A claim that is held back for a release hears that it was refused.
                let is_ahead = |it: &&User| {
                    !user.has_asked && (it.owner.client, it.name) == (user.owner.client, user.name)
                };
                user.was_refused
                    || self
                        .users
                        .values()
                        .filter(is_ahead)
                        .any(|it| it.was_refused)
            }
            (ErrorKind::InvalidInput, _) => self.deployment.is_misconfigured(),
            (ErrorKind::Unavailable, Scenario::ShortOutages | Scenario::MinorityDown) => {
                !rides_out_outages
            }
            (ErrorKind::Unavailable, Scenario::Chaos) => D::was_disturbed(self, user),
            _ => false,
        };
        assert!(has_cause, "{} failed for nothing: {error}", user.owner.id);
    }

    /// For when every user has let go and nothing more is planned.
    pub(super) fn check_nothing_is_left(&mut self) {
        for (index, client) in self.clients.iter().enumerate() {
            if let Some(engine) = &client.engine {
                assert!(engine.entries.is_empty(), "client {index} keeps a claim");
                assert!(
                    engine.client.lines.is_empty(),
                    "client {index} keeps a line"
                );
                assert!(engine.guests.is_empty(), "client {index} keeps a guest");
                assert!(client.shut_down.is_none(), "client {index} never stopped");
                assert!(
                    client.outbox.out.is_empty(),
                    "client {index} is owed an outcome"
                );
            }
        }
        for user in self.users.values() {
            assert!(!user.is_held(self.now), "{} is held", user.owner.id);
        }
        // What is on the servers now must go by itself, within the time that an orphan is allowed.
        while !D::is_empty(self) {
            self.check_promises();
            self.now = self.now + self.slack();
        }
        self.check_keys_have_ttls();
    }

    /// P8, for the keys that no other check reads, such as receipts and entries.
    fn check_keys_have_ttls(&self) {
        for server in self.deployment.servers() {
            let store = &mut server.store.clone();
            for key in all_keys(store) {
                if key.starts_with("leasehold:") && key != counter_key() {
                    expiry(store, &key, 0);
                }
            }
        }
    }

    /// Enough for a pause between retries and a few round trips, and far less than a TTL.
    pub(super) fn slack(&self) -> Duration {
        self.ttl / 8
    }
}
