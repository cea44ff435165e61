//! Notices the paths of a quorum that only the state of all its servers shows.

use super::Quorum;
use crate::LossReason;
use crate::engine::tests::coverage::Path;
use crate::engine::tests::sim::Sim;
use crate::protocol::Id;

impl Sim<Quorum> {
    pub(super) fn note_grant(&mut self) {
        let (servers, coverage) = (&self.deployment.servers, &mut self.coverage);
        let is_down = servers
            .iter()
            .any(|it| self.now < it.down_until.max(it.frozen_until));
        coverage.note(Path::QuorumGrant);
        coverage.note_if(is_down, Path::GrantWithServerDown);
        coverage.note_if(self.now > self.busy_until, Path::LastWaiterServed);
    }

    /// For a claim that a server has just found busy.
    pub(super) fn note_split_vote(&mut self, id: Id) {
        let (name, quorum) = (self.users[&id].name, &self.deployment);
        let grants = quorum
            .servers
            .iter()
            .flat_map(|it| it.server.holders(name, self.now));
        let owners = grants.map(|grant| grant.id);
        let owners = Vec::from_iter(owners);
        let has_majority =
            |owner| owners.iter().filter(|&it| it == owner).count() >= quorum.majority();
        let is_split = owners.len() == quorum.servers.len() && !owners.iter().any(has_majority);
        self.coverage.note_if(is_split, Path::SplitVote);
    }

    pub(super) fn note_leases(&mut self) {
        let quorum = &self.deployment;
        for user in self.active.iter().map(|id| &self.users[id]) {
            match user.seen_loss {
                Some(LossReason::Expired | LossReason::Vanished) => {
                    self.coverage.note(Path::LostLease)
                }
                None if user.lease.is_some() => {
                    let keys = quorum
                        .servers
                        .iter()
                        .filter(|it| it.has_key(user, self.now));
                    let is_short = keys.count() < quorum.majority();
                    self.coverage
                        .note_if(is_short, Path::LeaseOnRestartedServer);
                }
                _ => {}
            }
        }
    }
}
