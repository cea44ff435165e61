//! What must be true of a quorum's keys and tokens, judged from outside the engine.

use super::Quorum;
use crate::engine::tests::sim::{Scenario, Sim};
use crate::engine::tests::users::{Stage, User};
use crate::protocol::Id;
use crate::time::Time;

impl Sim<Quorum> {
    /// P3, which gives way only to a lost counter on a server whose clock is behind it.
    pub(super) fn check_token(&mut self, id: Id, token: u64) {
        let quorum = &mut self.deployment;
        let last = &mut quorum.last_tokens[self.users[&id].name];
        let is_excused = quorum.claims[&id].drew_below_lost_counter;
        assert!(
            token > *last || is_excused,
            "{id} has the token {token}, after {last}"
        );
        *last = token.max(*last);
    }

    /// P1. A lock that rivals have kept off a sound server may have no server to spare.
    pub(super) fn may_lose(&self, user: &User) -> bool {
        let kept_off = &self.deployment.claims[&user.owner.id].kept_off;
        match self.scenario {
            Scenario::Chaos => true,
            Scenario::MinorityDown => kept_off.iter().any(|&it| it < self.deployment.majority()),
            Scenario::Healthy | Scenario::ShortOutages => false,
        }
    }

    /// Whether a release can be expected to leave this server without the claim's key.
    pub(super) fn can_remove_key(&self, user: &User, index: usize) -> bool {
        let (server, claim) = (
            &self.deployment.servers[index],
            &self.deployment.claims[&user.owner.id],
        );
        !server.was_misrouted
            && server.rolled_back < user.started
            && !claim.refused_by.contains(&index)
            && !claim.late_arrivals.contains_key(&index)
    }

    /// P4, for each server by itself: one that is slow excuses no key on another.
    pub(super) fn check_no_orphans(&self) {
        for (index, server) in self.deployment.servers.iter().enumerate() {
            for grant in server.grants(self.now) {
                let user = &self.users[&grant.id];
                if let Some(since) = user.unwanted_since {
                    let allowed = self.orphan_allowed_until(user, since, index);
                    assert!(
                        self.now <= allowed,
                        "{grant:?} is an orphan on server {index}"
                    );
                }
            }
        }
    }

    fn orphan_allowed_until(&self, user: &User, unwanted_since: Time, index: usize) -> Time {
        let (quorum, ttl) = (&self.deployment, user.options.lock.ttl);
        let (client, server) = (&self.clients[user.owner.client], &quorum.servers[index]);
        let links = quorum.links[user.owner.client].iter().enumerate();
        let links = links.filter(|(address, _)| *address == index || server.was_misrouted);
        let delay = links
            .map(|(_, link)| link.delayed_until.max(link.cut_off_until))
            .fold(client.paused_until.max(server.unwell_until()), Time::max);
        // A shutdown need not wait for a late guard or a bad link, and a dead client cleans nothing.
        let is_orderly = client.shut_down >= Some(unwanted_since) && delay < user.started;
        let has_stopped = (client.shut_down.is_some() || client.engine.is_none()) && !is_orderly;
        let late_arrival = quorum.claims[&user.owner.id].late_arrivals.get(&index);
        let since = unwanted_since
            .max(delay)
            .max(*late_arrival.unwrap_or(&Time::ZERO));
        // A failed release is tried again after the silence limit, at most a twelfth of the TTL.
        let allowed = since + ttl / 12 + self.slack() + server.server.at_most(user.linger());
        // Within `min_hold`, the last renewal is not repeated once a majority has it.
        let may_miss_linger = !user.linger().is_zero() && delay >= unwanted_since;
        match has_stopped || may_miss_linger || !self.can_remove_key(user, index) {
            true => allowed + server.server.at_most(ttl),
            false => allowed,
        }
    }

    /// While a majority is sound, a free lock goes to one of its waiters, however they collide.
    pub(super) fn check_no_lock_stands_idle(&mut self) {
        if self.scenario == Scenario::Chaos {
            return;
        }
        let is_asking = |user: &User| {
            matches!(user.stage, Stage::Asking(_))
                && self.clients[user.owner.client].engine.is_some()
        };
        for name in 0..self.names.len() {
            let mut users = self.active.iter().map(|id| &self.users[id]);
            let is_wanted = users.any(|user| user.name == name && is_asking(user));
            let sound = &self.deployment.servers[..self.deployment.majority()];
            let grants = sound.iter().flat_map(|server| server.grants(self.now));
            let mut owners = grants.map(|grant| &self.users[&grant.id]);
            let is_idle = is_wanted && !owners.any(|user| user.name == name && !is_asking(user));
            let since = &mut self.deployment.idle_since[name];
            *since = is_idle.then(|| since.unwrap_or(self.now));
            // A waiter pauses for at most a third of its TTL, so each has had several attempts.
            let is_stuck =
                since.is_some_and(|since| self.now > since + self.deployment.max_ttl * 2);
            assert!(!is_stuck, "name {name} stands idle while somebody waits");
        }
    }
}
