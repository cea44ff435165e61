//! What one command may do to the grants, judged by the keys before and after it.

use super::Single;
use super::network::{Packet, step_of};
use crate::engine::tests::coverage::Path;
use crate::engine::tests::keys::{Entry, NameState};
use crate::engine::tests::kinds::fit;
use crate::engine::tests::sim::Sim;
use crate::protocol::{ClaimKind, ClaimOp, Id, Op, Request};

impl Sim<Single> {
    pub(super) fn check_grants(&mut self, packet: &Packet, before: &[NameState]) {
        for (name, before) in before.iter().enumerate() {
            let server = &self.deployment.server;
            let (after, now) = (server.states[name].clone(), server.ms(self.now));
            let grants = server.holders(name, self.now);
            let grants = grants.map(|it| (self.users[&it.id].options.lock.kind, it.number));
            assert!(fit(grants), "name {name} has too many grants: {after:?}");
            let is_in = |state: &NameState, grant: &Entry| {
                let mut holders = state.holders.iter().filter(|it| it.gone_at > now);
                holders.any(|it| (it.id, it.number) == (grant.id, grant.number))
            };
            for grant in before.holders.iter().filter(|it| it.expiry > now) {
                if !is_in(&after, grant) {
                    self.check_removal(packet, name, grant);
                }
            }
            for grant in after.holders.iter().filter(|it| it.gone_at > now) {
                if !is_in(before, grant) {
                    self.check_token(name, grant);
                    self.check_order(packet, name, grant, before);
                }
            }
            (after.waiters.iter()).for_each(|waiter| check_ticket(waiter, before, now));
            let is_aside = after.waiters.iter().any(|it| it.is_aside);
            self.coverage.note_if(is_aside, Path::SetAside);
        }
    }

    /// P5: only its owner's release ends a grant early, or an invalidation a load.
    fn check_removal(&mut self, packet: &Packet, name: usize, grant: &Entry) {
        if let Op::CachePut(key, _) = &packet.batch[0].op
            && key.text() == self.names[name].key.text()
        {
            let user = self.users.get_mut(&grant.id).unwrap();
            return user.deleted_tokens.push(grant.number);
        }
        let releases = |request: &Request| match step_of(request) {
            Some(ClaimOp::Release { token }) => {
                request.tag.id == grant.id && token.is_none_or(|it| it == grant.number)
            }
            _ => false,
        };
        assert!(packet.batch.iter().any(releases), "{grant:?} is taken away");
    }

    /// P3. It also finds a grant that has come back after it expired.
    fn check_token(&mut self, name: usize, grant: &Entry) {
        let last = std::mem::replace(&mut self.deployment.last_tokens[name], grant.number);
        assert!(grant.number > last, "{grant:?} follows the token {last}");
    }

    /// P3 for a later local turn, whose token no key shows. It must be below every later grant's.
    pub(super) fn check_token_of_turn(&mut self, id: Id, token: u64) {
        let (user, single) = (&self.users[&id], &mut self.deployment);
        if token != user.grant().1 {
            let mut holders = single.server.holders(user.name, self.now);
            let is_below =
                holders.all(|it| (it.id, it.number) == user.grant() || token < it.number);
            assert!(is_below, "{id}'s token is not below the next holder's");
            let last = &mut single.last_tokens[user.name];
            assert!(
                token > *last || user.key_was_deleted(),
                "{id} follows the token {last}"
            );
            *last = token.max(*last);
        }
    }

    /// P6: nobody who came earlier still waits, unless it has been set aside.
    fn check_order(&self, packet: &Packet, name: usize, grant: &Entry, before: &NameState) {
        let kind_of = |entry: &Entry| self.users[&entry.id].options.lock.kind;
        if let ClaimKind::ReadBeside { .. } = kind_of(grant) {
            return;
        }
        let place = before.waiters.iter().find(|it| it.id == grant.id);
        let ticket = place.map_or(u64::MAX, |it| it.number);
        for waiter in self.deployment.server.waiters(name, self.now) {
            let is_in_same_queue =
                !self.names[name].has_two_queues() || kind_of(waiter) == kind_of(grant);
            // Its own request may have brought it back, or in, after the grant was made.
            let has_asked = packet.batch.iter().any(|it| it.tag.id == waiter.id);
            let is_passed = waiter.number < ticket && !waiter.is_aside && !has_asked;
            assert!(
                !(is_passed && is_in_same_queue),
                "{grant:?} passes {waiter:?}"
            );
        }
    }
}

/// P6: a living waiter keeps its ticket, and a new ticket is behind all others. So tickets tell the
/// order of arrival.
fn check_ticket(waiter: &Entry, before: &NameState, now: u64) {
    let earlier = before.waiters.iter().find(|it| it.id == waiter.id);
    if earlier.is_none_or(|it| it.number != waiter.number) {
        let was_in_line = earlier.is_some_and(|it| it.gone_at > now);
        assert!(!was_in_line, "{waiter:?} has lost its place");
        let is_last = before.waiters.iter().all(|it| it.number < waiter.number);
        assert!(is_last, "{waiter:?} has joined ahead of another");
    }
}
