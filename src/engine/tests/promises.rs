//! What must be true of the claims, judged from outside the engine.

use std::time::Duration;

use super::sim::{Sim, Weather};
use super::users::{Answer, Stage, User};
use crate::engine::Wait;
use crate::protocol::ClaimOp;
use crate::protocol::tests::model::{Entry, fit};
use crate::time::Time;
use crate::{Error, ErrorKind, LossReason};

impl User {
    /// For a request that the engine has just made.
    pub(super) fn check_request(&mut self, now: Time, step: ClaimOp) {
        let id = self.owner.id;
        let is_wanted = self.unwanted_since.is_none();
        match (step, &self.stage) {
            (ClaimOp::Acquire { .. }, _) => _ = self.unheard_since.get_or_insert(now),
            (ClaimOp::Renew { .. }, Stage::Holding) => {
                assert!(self.is_held(now), "{id} renews a lease that is lost");
            }
            (ClaimOp::Release { .. }, Stage::Asking(_) | Stage::Holding) => {
                assert!(!is_wanted, "{id} is released under its owner");
            }
            _ => {}
        }
    }

    /// For a request that is leaving the client.
    pub(super) fn check_has_owner(&self, step: ClaimOp) {
        let is_allowed = match step {
            ClaimOp::Acquire { .. } | ClaimOp::Renew { .. } => self.unwanted_since.is_none(),
            ClaimOp::Linger { .. } => !self.linger().is_zero(),
            ClaimOp::Release { .. } => true,
        };
        assert!(is_allowed, "{} sends {step:?} with no owner", self.owner.id);
    }
}

impl Sim {
    pub(super) fn check_promises(&mut self) {
        for index in 0..self.active.len() {
            let id = self.active[index];
            let user = &self.users[&id];
            self.check_answered_in_time(user);
            let (loss, turn) = (self.check_lease(user), self.check_turn(user));
            let user = self.users.get_mut(&id).unwrap();
            (user.seen_loss, user.turn_since) = (loss, turn);
        }
        for name in 0..self.names.len() {
            let users = self.active.iter().map(|id| &self.users[id]);
            let holders = users.filter(|user| {
                let is_held = user.lease.is_some() && user.seen_loss.is_none();
                user.name == name && is_held && !user.key_was_deleted()
            });
            let kinds = holders.map(|user| user.options.lock.kind);
            assert!(fit(kinds), "name {name} has too many valid leases");
            self.entries(name).for_each(|e| self.check_no_orphan(e));
        }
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
                assert!(!lease.lost.is_cancelled(), "{id} had a false alarm");
                assert!(client.shut_down.is_none(), "{id} is held after a shutdown");
                let needed = self.server_ms(deadline.end().0 + user.options.grace());
                let is_covered = self.grant(user).is_some_and(|grant| needed < grant.expiry);
                assert!(
                    is_covered || user.key_was_deleted(),
                    "{id}'s lease and grace outlast its key"
                );
            }
            Some(LossReason::Expired) => assert_eq!(self.weather, Weather::Storm, "{id} expired"),
            Some(LossReason::Vanished) => assert!(user.key_was_deleted(), "{id} did not vanish"),
            Some(_) => {}
        }
        if self.now > deadline.end().0.max(client.paused_until) {
            assert!(lease.lost.is_cancelled(), "{id} was not told");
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

    /// Gives the time since which a waiter could have had the lock.
    fn check_turn(&self, user: &User) -> Option<Time> {
        let is_alive = self.clients[user.owner.client].engine.is_some();
        if self.weather != Weather::Calm || !matches!(user.stage, Stage::Asking(_)) || !is_alive {
            return None;
        }
        // Holders come first, then waiters in order.
        let place = self
            .entries(user.name)
            .position(|e| e.owner == user.owner)?;
        let up_to_it = self.entries(user.name).take(place + 1);
        let since = fit(up_to_it.map(|e| e.kind)).then(|| user.turn_since.unwrap_or(self.now))?;
        let mut allowed = self.prompt();
        if self.may_oversleep {
            allowed += user.options.lock.waiting_lease() / 3;
        }
        let id = user.owner.id;
        assert!(self.now <= since + allowed, "{id} sleeps through its turn");
        Some(since)
    }

    fn check_no_orphan(&self, entry: &Entry) {
        let user = &self.users[&entry.owner.id];
        let client = &self.clients[user.owner.client];
        let Some(unwanted_since) = user.unwanted_since else {
            return;
        };
        let trouble = (user.troubled_until.max(client.paused_until)).max(client.cut_off_until);
        // A shutdown need not wait for a late guard or a bad link, and a dead client cleans nothing.
        let is_orderly = client.shut_down >= Some(unwanted_since) && trouble < user.started;
        let cannot_clean_up = user.was_refused
            || user.straggles_until != Time::ZERO
            || (client.shut_down.is_some() || client.engine.is_none()) && !is_orderly;
        let mut allowed = unwanted_since.max(trouble).max(user.straggles_until) + self.prompt();
        if cannot_clean_up {
            allowed = allowed + user.options.lock.ttl;
        }
        // The server's clock is never slow, so it ends a linger no later than this.
        allowed = allowed + user.linger();
        assert!(self.now <= allowed, "{entry:?} is an orphan");
    }

    pub(super) fn check_answer(&self, user: &User, answer: &Answer) {
        let (id, waited) = (user.owner.id, self.now.since(user.started));
        match (answer, user.wait) {
            (Ok(Some(_)), _) => assert!(user.is_held(self.now), "{id} is granted a lost lease"),
            (Ok(None), Wait::No) => {}
            (Ok(None), Wait::For(limit)) => assert!(waited >= limit, "{id} timed out early"),
            (Ok(None), Wait::Forever) => panic!("{id} timed out with no timeout"),
            (Err(error), wait) => self.check_error(user, error, wait == Wait::Forever),
        }
    }

    pub(super) fn check_release(&self, user: &User, answer: &Result<(), Error>) {
        let id = user.owner.id;
        match answer
            .as_ref()
            .map_err(|error| (error, error.loss_reason()))
        {
            Ok(()) if !user.linger().is_zero() => {}
            Ok(()) => assert!(self.grant(user).is_none(), "{id} is not released"),
            Err((_, Some(LossReason::Vanished))) => {
                assert!(user.key_was_deleted(), "{id} did not vanish");
            }
            Err((_, Some(_))) => {
                let deadline = user.deadline().unwrap().renew_by();
                assert!(self.now >= deadline, "{id} is called lost inside its lease");
            }
            Err((error, None)) => self.check_error(user, error, false),
        }
    }

    fn check_error(&self, user: &User, error: &Error, rides_out_outages: bool) {
        let has_cause = match (error.kind(), self.weather) {
            (ErrorKind::Closed, _) => self.clients[user.owner.client].shut_down.is_some(),
            (ErrorKind::Refused, _) => user.was_refused,
            (ErrorKind::Unavailable, Weather::Outages) => !rides_out_outages,
            (ErrorKind::Unavailable, Weather::Storm) => true,
            _ => false,
        };
        assert!(has_cause, "{} failed for nothing: {error}", user.owner.id);
    }

    /// For when every user has let go and nothing more is planned.
    pub(super) fn check_nothing_is_left(&mut self) {
        for (index, client) in self.clients.iter().enumerate() {
            if let Some(engine) = &client.engine {
                assert!(engine.entries.is_empty(), "client {index} keeps a claim");
                assert!(client.shut_down.is_none(), "client {index} never stopped");
            }
        }
        for user in self.users.values() {
            assert!(!user.is_held(self.now), "{} is held", user.owner.id);
        }
        // What is on the server now must go by itself, within the time that an orphan is allowed.
        while (0..self.names.len()).any(|name| self.entries(name).next().is_some()) {
            self.check_promises();
            self.now = self.now + self.prompt();
        }
    }

    /// Enough for a pause between retries and a few round trips, and far less than a TTL.
    fn prompt(&self) -> Duration {
        self.ttl / 8
    }

    /// The grants and places of a name that have not expired.
    fn entries(&self, name: usize) -> impl Iterator<Item = &Entry> {
        let (server, now) = (&self.names[name].server, self.server_ms(self.now));
        (server.holders.iter().chain(&server.waiters)).filter(move |entry| entry.expiry > now)
    }

    fn grant(&self, user: &User) -> Option<&Entry> {
        let token = user.lease.as_ref()?.token;
        let mut grants = self.names[user.name].server.holders.iter();
        grants.find(|grant| grant.owner == user.owner && grant.number == token)
    }
}
