//! What must be true of the requests to one primary, of its queues and of its keys.

use super::Single;
use crate::engine::tests::keys::Entry;
use crate::engine::tests::kinds::fit;
use crate::engine::tests::sim::{Scenario, Sim};
use crate::engine::tests::users::{Stage, User};
use crate::protocol::{ClaimOp, Outcome, Response};
use crate::time::Time;

impl User {
    /// For a request that the engine has just made.
    pub(super) fn check_request(&self, now: Time, step: ClaimOp) {
        let id = self.owner.id;
        let is_wanted = self.unwanted_since.is_none();
        match (step, &self.stage) {
            (ClaimOp::Renew { .. }, Stage::Holding) => {
                assert!(self.is_held(now), "{id} renews a lease that is lost");
            }
            (ClaimOp::Release { .. }, Stage::Asking(_) | Stage::Holding) => {
                let is_allowed = !is_wanted || self.may_be_freed(now);
                assert!(is_allowed, "{id} is released under its owner");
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

    /// Takes note of what the engine is about to be told.
    pub(super) fn expect(&mut self, outcome: &Outcome) {
        if let Outcome::Answered { reply, .. } = outcome {
            self.heard_key_is_gone |= *reply == Response::Found(false);
            if let Response::Queued(_) = reply {
                self.unheard_since = None;
            }
        }
    }
}

impl Sim<Single> {
    pub(super) fn check_queues_and_keys(&mut self) {
        for index in 0..self.active.len() {
            let id = self.active[index];
            let turn = self.check_turn(&self.users[&id]);
            self.users.get_mut(&id).unwrap().turn_since = turn;
        }
        for name in 0..self.names.len() {
            self.entries(name).for_each(|e| self.check_no_orphan(e));
        }
    }

    /// Gives the time since which a waiter could have had the lock.
    fn check_turn(&self, user: &User) -> Option<Time> {
        let is_alive = self.clients[user.owner.client].engine.is_some();
        if !matches!(user.stage, Stage::Asking(_)) || !is_alive {
            return None;
        }
        let (server, id) = (&self.deployment.server, user.owner.id);
        let is_turn_kept = server.states[user.name].kept_until >= server.ms(self.now);
        if !user.has_asked || is_turn_kept || self.names[user.name].has_two_queues() {
            return None;
        }
        // Holders come first, then waiters in order. One that has no entry must ask, or be answered.
        let line = self.entries(user.name).filter(|entry| !entry.is_aside);
        let place = line.clone().position(|entry| entry.id == user.known_as);
        let up_to_it = line.take(place.map_or(0, |place| place + 1));
        let grants = up_to_it.map(|it| (self.users[&it.id].options.lock.kind, it.number));
        let since = fit(grants).then(|| user.turn_since.unwrap_or(self.now))?;
        let mut allowed = self.slack();
        // No message says that a client has died, and a fault may take the one that there is.
        if self.a_client_died || self.scenario != Scenario::Healthy {
            allowed += user.options.lock.waiting_lease() / 3;
        }
        let awake_by = since.max(self.disturbed_until(user)) + allowed;
        assert!(self.now <= awake_by, "{id} sleeps through its turn");
        Some(since)
    }

    fn check_no_orphan(&self, entry: &Entry) {
        let user = self.user_behind(entry.id);
        let client = &self.clients[user.owner.client];
        let Some(unwanted_since) = user.unwanted_since else {
            return;
        };
        let delay = self.disturbed_until(user);
        // A shutdown need not wait for a late guard or a bad link, and a dead client cleans nothing.
        let is_orderly = client.shut_down >= Some(unwanted_since) && delay < user.started;
        let cannot_clean_up = user.was_refused
            || user.last_late_arrival != Time::ZERO
            || (client.shut_down.is_some() || client.engine.is_none()) && !is_orderly;
        let mut allowed = unwanted_since.max(delay).max(user.last_late_arrival) + self.slack();
        let server = &self.deployment.server;
        if cannot_clean_up {
            allowed = allowed + server.at_most(user.options.lock.ttl);
        }
        allowed = allowed + server.at_most(user.linger());
        assert!(self.now <= allowed, "{entry:?} is an orphan");
    }

    /// When the last fault so far ends that holds up this claim, its client or its link.
    pub(super) fn disturbed_until(&self, user: &User) -> Time {
        let client = user.owner.client;
        let paused_until = self.clients[client].paused_until;
        (user.delayed_until.max(paused_until)).max(self.deployment.links[client].cut_off_until)
    }

    /// The grants and places of a name that have not expired.
    pub(super) fn entries(&self, name: usize) -> impl Iterator<Item = &Entry> + Clone {
        let server = &self.deployment.server;
        (server.holders(name, self.now)).chain(server.waiters(name, self.now))
    }

    /// Whether the server has the grant behind this user's lease, for longer than `until`.
    pub(super) fn has_grant(&self, user: &User, until: Time) -> bool {
        let mut holders = self.deployment.server.holders(user.name, until);
        holders.any(|it| (it.id, it.number) == user.grant())
    }
}
