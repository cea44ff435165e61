//! Local turns, in which one claim's grant or place at the server passes from user to user.

use std::time::Duration;

use super::coverage::Path;
use super::deployment::Deployment;
use super::sim::Sim;
use super::users::{Stage, User};
use crate::engine::Wait;
use crate::protocol::{ClaimKind, Id};

impl User {
    /// The owner and the token under which the server has its grant.
    pub(super) fn grant(&self) -> (Id, u64) {
        (self.known_as, self.lease.as_ref().unwrap().grant_token())
    }

    /// Whether its engine has a grant of its that might serve a waiter with these settings.
    pub(super) fn may_pass_on(&self, kind: ClaimKind, ttl: Duration) -> bool {
        let is_alike = (self.options.lock.kind, self.options.lock.ttl) == (kind, ttl);
        is_alike && kind.turns() > 1 && self.lease.is_some() && self.unwanted_since.is_none()
    }
}

impl<D: Deployment> Sim<D> {
    /// The user for whom the engine now keeps the claim that the server knows by this number.
    pub(super) fn heir_of(&self, id: Id) -> Id {
        self.heirs.get(&id).copied().unwrap_or(id)
    }

    pub(super) fn user_behind(&self, id: Id) -> &User {
        &self.users[&self.heir_of(id)]
    }

    /// Nothing for the number of a query or a guarded call.
    pub(super) fn user_behind_mut(&mut self, id: Id) -> Option<&mut User> {
        self.users.get_mut(&self.heir_of(id))
    }

    /// Finds the users that an engine's last step has moved into another's claim. Whatever the
    /// network has done to that claim now excuses them.
    pub(super) fn follow_heirs(&mut self, client: usize) {
        let Some(engine) = &self.clients[client].engine else {
            return;
        };
        let users = self.users.values();
        let in_line = users.filter(|it| it.owner.client == client && !it.has_asked);
        let moves =
            in_line.filter_map(|it| Some((it.owner.id, engine.guests.entry_of(it.owner.id)?)));
        for (id, known_as) in Vec::from_iter(moves.filter(|(id, entry)| id != entry)) {
            let mut heir = self.users.remove(&id).unwrap();
            let last = self.user_behind(known_as);
            let terms = |it: &User| (it.name, it.options.lock.kind, it.options.lock.ttl);
            assert_eq!(terms(&heir), terms(last), "{id} inherits from a stranger");
            let path = match last.lease {
                Some(_) => Path::LocalTurn,
                None => Path::PlaceLeft,
            };
            (heir.known_as, heir.has_asked) = (known_as, true);
            // If the claim has had no answer for a TTL already, its heir is told at once.
            let earliest = heir.started.max(self.now - heir.options.lock.ttl);
            heir.unheard_since = last.unheard_since.map(|since| since.max(earliest));
            heir.heard_key_is_gone = last.heard_key_is_gone;
            heir.messages = last.messages.clone();
            heir.deleted_tokens = last.deleted_tokens.clone();
            heir.delayed_until = last.delayed_until;
            heir.last_late_arrival = last.last_late_arrival;
            heir.was_refused = last.was_refused;
            self.coverage.note(path);
            self.note(format_args!("{id} inherits the claim {known_as}"));
            self.users.insert(id, heir);
            self.heirs.insert(known_as, id);
        }
    }

    /// P3 and P6 within a client, for a user that has just been granted the lock.
    pub(super) fn check_local_turn(&self, user: &User) {
        let (id, token, grant) = (
            user.owner.id,
            user.lease.as_ref().unwrap().token,
            user.grant(),
        );
        let turns = u64::from(user.options.lock.kind.turns());
        assert!(token - grant.1 < turns, "{id} has a turn too many");
        for other in self.users.range(..id).map(|it| it.1) {
            if (other.owner.client, other.name) != (user.owner.client, user.name) {
                continue;
            }
            let waits = other.wait != Wait::No && matches!(other.stage, Stage::Asking(_));
            // Two that are both in the server's queue have the order of their tickets.
            let keeps_order = user.known_as != id || !other.has_asked;
            let is_passed = waits && user.wait != Wait::No && keeps_order;
            assert!(!is_passed, "{id} passes {}", other.owner.id);
            if let Some(earlier) = other.lease.as_ref().filter(|_| other.grant() == grant) {
                assert!(earlier.token < token, "{id} repeats a turn's token");
                assert!(!other.is_held(self.now), "{id} shares a turn");
            }
        }
    }
}
