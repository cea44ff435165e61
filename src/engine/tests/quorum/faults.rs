//! The faults that last: of clients, of servers, and of the way between them.

use super::Quorum;
use super::link::LinkId;
use super::member::Data;
use crate::engine::tests::coverage::Fault;
use crate::engine::tests::sim::{Scenario, Sim};
use crate::protocol::tests::seeds::RngExt;
use crate::time::Time;

impl Sim<Quorum> {
    pub(super) fn start_a_fault(&mut self) {
        let Some(client) = self.any_client() else {
            return;
        };
        let (size, late) = (self.deployment.servers.len(), self.late());
        let server = self.rng.usize(..size);
        match (self.scenario, self.rng.u8(..32)) {
            (_, 0) => self.kill(client),
            (_, 1) => self.shut_down(client),
            (Scenario::Healthy | Scenario::ShortOutages, _) => {}
            (Scenario::MinorityDown, fault) => {
                // Always the same servers, so that the others are a majority throughout.
                let server = self.rng.usize(self.deployment.majority()..size);
                let long = self.within(self.ttl * 20);
                let until = self.rng.pick(&[late, late, long]);
                match fault % 3 {
                    _ if self.now < self.deployment.servers[server].unwell_until() => {}
                    0 => self.crash(server, until),
                    1 => self.freeze(server, until),
                    _ => self.slow_down(server, until),
                }
            }
            (Scenario::Chaos, ..6) => self.pause(client, late),
            (Scenario::Chaos, ..14) => self.cut_off(client, late),
            (Scenario::Chaos, ..16) => self.crash(server, late),
            (Scenario::Chaos, ..19) => self.freeze(server, late),
            (Scenario::Chaos, ..22) => self.slow_down(server, late),
            (Scenario::Chaos, 22) => self.misroute(server),
            (Scenario::Chaos, ..26) => self.deployment.addresses = (0..size).collect(),
            (Scenario::Chaos, _) => {
                let server = &mut self.deployment.servers[server];
                server.snapshot = server.data();
            }
        }
    }

    /// Parts a client from some of the addresses.
    fn cut_off(&mut self, client: usize, until: Time) {
        for address in 0..self.deployment.addresses.len() {
            let id = LinkId { client, address };
            if self.rng.bool() {
                self.coverage.inject(Fault::CutOff);
                self.note(format_args!("{id:?} is cut off until {until:?}"));
                let link = self.link(id);
                link.cut_off_until = link.cut_off_until.max(until);
                self.plan_close(id, self.now);
            }
        }
    }

    fn crash(&mut self, index: usize, until: Time) {
        let run_id = self.deployment.next_serial();
        let server = &mut self.deployment.servers[index];
        let until = until.max(server.down_until);
        let (fault, data) = match self.rng.u8(..5) {
            ..2 => (Fault::RestartEmpty, Data::default()),
            2..4 => (Fault::RestartWithData, server.data()),
            _ => {
                server.rolled_back = until;
                (Fault::RestartFromSnapshot, server.snapshot.clone())
            }
        };
        server.restart(until, run_id, data);
        // A host that has gone neither closes its connections nor refuses new ones.
        let is_silent = self.rng.one_in(3);
        server.frozen_until = if is_silent { until } else { self.now };
        self.coverage.inject(fault);
        self.note(format_args!(
            "{fault:?}: server {index} is down until {until:?}"
        ));
        for client in 0..self.clients.len() {
            for address in 0..self.deployment.addresses.len() {
                let id = LinkId { client, address };
                if self
                    .link(id)
                    .connection
                    .is_some_and(|it| it.server == index)
                {
                    let at = if is_silent {
                        until
                    } else {
                        self.within(self.hop())
                    };
                    self.plan_close(id, at);
                }
            }
        }
    }

    fn freeze(&mut self, index: usize, until: Time) {
        let server = &mut self.deployment.servers[index];
        server.frozen_until = server.frozen_until.max(until);
        self.coverage.inject(Fault::FrozenServer);
        self.note(format_args!("server {index} freezes until {until:?}"));
    }

    fn slow_down(&mut self, index: usize, until: Time) {
        let server = &mut self.deployment.servers[index];
        server.slow_until = server.slow_until.max(until);
        self.coverage.inject(Fault::SlowServer);
        self.note(format_args!("server {index} is slow until {until:?}"));
    }

    /// Points an address at another member's server, as a wrong DNS record would. Some clients
    /// keep the connection that they have.
    fn misroute(&mut self, address: usize) {
        let quorum = &mut self.deployment;
        let size = quorum.servers.len();
        let server = (address + self.rng.usize(1..size)) % size;
        quorum.addresses[address] = server;
        for index in [address, server] {
            quorum.servers[index].was_misrouted = true;
        }
        self.coverage.inject(Fault::Misrouting);
        self.note(format_args!("address {address} leads to server {server}"));
        for client in 0..self.clients.len() {
            if self.rng.bool() {
                self.plan_close(LinkId { client, address }, self.now);
            }
        }
    }
}
