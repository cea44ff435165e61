//! Counts the paths that the runs take, so that a test cannot pass by never taking them.

use std::collections::BTreeMap;

use super::Quorum;
use crate::LossReason;
use crate::engine::tests::sim::Sim;
use crate::protocol::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Path {
    Grant,
    GrantWithServerDown,
    /// A waiter is granted the lock after the other users have stopped.
    LastWaiterServed,
    Renewal,
    /// Every server has a key of the name, and no claim has a majority.
    SplitVote,
    Restore,
    RefusedRestore,
    YoungRefusal,
    /// A server runs a second copy, or a request whose connection has been given up.
    LateRequest,
    /// A server votes for a client that is connected to it under two addresses.
    DuplicateVote,
    DuplicateRenewal,
    Reconnect,
    /// The engine's own, which keeps a link dialling.
    Ping,
    /// A lease has keys on less than a majority, so it rests on servers that may not vote yet.
    LeaseOnRestartedServer,
    LostLease,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Coverage(BTreeMap<Path, u64>);

impl Coverage {
    pub(super) fn note(&mut self, path: Path) {
        *self.0.entry(path).or_default() += 1;
    }

    pub(super) fn note_if(&mut self, is_taken: bool, path: Path) {
        if is_taken {
            self.note(path);
        }
    }

    /// Counts each path that the `run` took once, however often it took it.
    pub(super) fn add(&mut self, run: &Self) {
        run.0.keys().for_each(|&path| self.note(path));
    }

    pub(super) fn assert_reached(&self, paths: &[Path]) {
        for path in paths {
            assert!(self.0.contains_key(path), "no run reached {path:?}");
        }
    }
}

impl Sim<Quorum> {
    pub(super) fn note_grant(&mut self) {
        let Quorum {
            servers, coverage, ..
        } = &mut self.deployment;
        let is_down = servers
            .iter()
            .any(|it| self.now < it.down_until.max(it.frozen_until));
        coverage.note(Path::Grant);
        coverage.note_if(is_down, Path::GrantWithServerDown);
        coverage.note_if(self.now > self.busy_until, Path::LastWaiterServed);
    }

    /// For a claim that a server has just found busy.
    pub(super) fn note_split_vote(&mut self, id: Id) {
        let (key, quorum) = (
            self.users[&id].options.lock.key.text(),
            &mut self.deployment,
        );
        let owners = quorum.servers.iter().filter_map(|server| {
            let grant = server.model.data.keys.get(key)?;
            grant.is_live(server.clock(self.now)).then_some(grant.owner)
        });
        let owners = Vec::from_iter(owners);
        let has_majority =
            |owner| owners.iter().filter(|&it| it == owner).count() >= quorum.majority();
        let is_split = owners.len() == quorum.servers.len() && !owners.iter().any(has_majority);
        quorum.coverage.note_if(is_split, Path::SplitVote);
    }

    pub(super) fn note_leases(&mut self) {
        let quorum = &mut self.deployment;
        for user in self.active.iter().map(|id| &self.users[id]) {
            match user.seen_loss {
                Some(LossReason::Expired | LossReason::Vanished) => {
                    quorum.coverage.note(Path::LostLease)
                }
                None if user.lease.is_some() => {
                    let keys = quorum
                        .servers
                        .iter()
                        .filter(|it| it.has_key(user, self.now));
                    let is_short = keys.count() < quorum.majority();
                    quorum
                        .coverage
                        .note_if(is_short, Path::LeaseOnRestartedServer);
                }
                _ => {}
            }
        }
    }
}
