//! The faults that last: of clients, of the server, and of the way between them.

use std::time::Duration;

use super::Single;
use super::network::NetworkEvent;
use crate::engine::tests::coverage::Fault;
use crate::engine::tests::sim::{Scenario, Sim};
use crate::protocol::Event;
use crate::time::Time;

impl Sim<Single> {
    pub(super) fn start_a_fault(&mut self) {
        let Some(client) = self.any_client() else {
            return;
        };
        let (now, late, short) = (self.now, self.late(), self.now + self.ttl * 2 / 5);
        let links = &self.deployment.links;
        let has_recovered = |client: usize| links[client].cut_off_until + self.ttl < now;
        match (self.scenario, self.rng.u8(..26)) {
            (_, 0) => {
                self.kill(client);
                // A host that has gone does not close its connections.
                if self.rng.bool() {
                    self.deployment.server.store.disconnect(client as u64);
                }
            }
            (_, 1) => self.shut_down(client),
            (Scenario::Healthy | Scenario::MinorityDown, _) => {}
            (_, 2..7) if links[client].unsubscribed_until <= now => {
                self.coverage.inject(Fault::LostSubscription);
                // Bounded, since the waiters poll all the while.
                self.unsubscribe(client, late.min(now + Duration::from_secs(1)));
            }
            (Scenario::ShortOutages, 24..) if (0..links.len()).all(has_recovered) => {
                self.restart(short, true);
            }
            (Scenario::ShortOutages, _) if has_recovered(client) => self.cut_off(client, short),
            (Scenario::ShortOutages, _) => {}
            (Scenario::Chaos, ..12) => self.cut_off(client, late),
            (Scenario::Chaos, ..22) => self.pause(client, late),
            (Scenario::Chaos, ..24) => self.delete_a_key(),
            // No server is back within the few µs by which its counter may be ahead of its clock.
            (Scenario::Chaos, roll) => self.restart(late + self.hop(), roll == 24),
        }
    }

    fn cut_off(&mut self, client: usize, until: Time) {
        let link = &mut self.deployment.links[client];
        link.cut_off_until = link.cut_off_until.max(until);
        self.coverage.inject(Fault::CutOff);
        self.note(format_args!("client {client} is cut off until {until:?}"));
    }

    fn delete_a_key(&mut self) {
        let name = self.rng.usize(..self.names.len());
        self.excuse_holders(name);
        let server = &mut self.deployment.server;
        server.advance(self.now);
        server.execute(&["DEL", &self.names[name].lock_key]);
        server.read_keys();
        self.coverage.inject(Fault::DeletedKey);
        self.note(format_args!("the key of name {name} is deleted"));
    }

    fn restart(&mut self, until: Time, keeps_data: bool) {
        let until = until.max(self.deployment.down_until);
        self.deployment.down_until = until;
        self.deployment.process += 1;
        for client in 0..self.clients.len() {
            let link = &mut self.deployment.links[client];
            link.cut_off_until = link.cut_off_until.max(until);
            self.plan(self.now, NetworkEvent::Deliver(client, Event::Disconnected));
            self.unsubscribe(client, until);
        }
        let fault = match keeps_data {
            true => Fault::RestartWithData,
            false => Fault::RestartEmpty,
        };
        self.coverage.inject(fault);
        self.note(format_args!(
            "{fault:?}: the server is down until {until:?}"
        ));
        if !keeps_data {
            (0..self.names.len()).for_each(|name| self.excuse_holders(name));
            self.deployment.server.store.restart_empty();
            self.deployment.server.read_keys();
            self.forget_ledger();
        }
    }

    /// For grants that are about to go early, which P2 cannot foresee.
    fn excuse_holders(&mut self, name: usize) {
        for grant in self.deployment.server.states[name].holders.clone() {
            let user = self.user_behind_mut(grant.id).unwrap();
            user.deleted_tokens.push(grant.number);
        }
    }
}
