//! Counts the faults and the paths of the runs, so that a test cannot pass by never meeting them.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crate::protocol::ClaimKind;

macro_rules! listed {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

listed! {
    /// One that befalls a batch counts once, and a clock counts once for a run.
    Fault {
        LostRequest,
        LostReply,
        LostMessage,
        Delay,
        DuplicateRequest,
        DuplicateMessage,
        /// A request is set to arrive after its client has given it up.
        Reordering,
        Refusal,
        CutOff,
        LostSubscription,
        Pause,
        ClientDeath,
        ClientShutdown,
        DeletedKey,
        RestartEmpty,
        RestartWithData,
        RestartFromSnapshot,
        FrozenServer,
        SlowServer,
        Misrouting,
        FastClock,
        SlowClock,
    }
}

listed! {
    Path {
        MutexGrant,
        ReadGrant,
        WriteGrant,
        Downgrade,
        SemaphoreGrant,
        RedissonGrant,
        LoadGrant,
        /// A grant passes to another of its client's waiters.
        LocalTurn,
        /// A waiter that gives up leaves its place to another of its client.
        PlaceLeft,
        Group,
        /// A lease ends because another of its group has.
        GroupLoss,
        /// Several requests go as one command.
        Batch,
        Handoff,
        /// A waiter whose client has stopped listening is passed.
        SetAside,
        /// A release is announced on Redisson's channel.
        Announcement,
        LoadStored,
        LoadUnneeded,
        /// A load is refused its store after an invalidation.
        LoadOvertaken,
        GuardedOk,
        /// The replies of guarded commands come from their receipt.
        GuardedResolved,
        /// Guarded commands run in a later try than their first.
        GuardedRetried,
        GuardedFailed,
        GuardedUnknown,
        GuardedRefused,
        /// A try arrives after it has been voided.
        GuardedVoided,
        QuorumGrant,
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
}

impl Path {
    pub(super) fn grant_of(kind: ClaimKind) -> Self {
        match kind {
            ClaimKind::Mutex | ClaimKind::LocalTurns { .. } => Self::MutexGrant,
            ClaimKind::Read => Self::ReadGrant,
            ClaimKind::Write => Self::WriteGrant,
            ClaimKind::ReadBeside { .. } => Self::Downgrade,
            ClaimKind::Permits { .. } => Self::SemaphoreGrant,
            ClaimKind::Redisson => Self::RedissonGrant,
            ClaimKind::Load => Self::LoadGrant,
            ClaimKind::Candidate | ClaimKind::Accept { .. } | ClaimKind::Member { .. } => {
                unreachable!("the recipes have simulations of their own")
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Coverage {
    pub(super) runs: u64,
    pub(super) events: u64,
    pub(super) grants: u64,
    faults: BTreeMap<Fault, u64>,
    /// How many runs have taken each.
    paths: BTreeMap<Path, u64>,
}

impl Coverage {
    pub(super) fn inject(&mut self, fault: Fault) {
        *self.faults.entry(fault).or_default() += 1;
    }

    pub(super) fn note(&mut self, path: Path) {
        self.paths.insert(path, 1);
    }

    pub(super) fn note_if(&mut self, is_taken: bool, path: Path) {
        if is_taken {
            self.note(path);
        }
    }

    pub(super) fn faults(&self) -> u64 {
        self.faults.values().sum()
    }

    pub(super) fn add(&mut self, run: &Self) {
        self.runs += 1;
        self.events += run.events;
        self.grants += run.grants;
        for (&fault, count) in &run.faults {
            *self.faults.entry(fault).or_default() += count;
        }
        for &path in run.paths.keys() {
            *self.paths.entry(path).or_default() += 1;
        }
    }

    pub(super) fn assert_reached(&self, faults: &[Fault], paths: &[Path]) {
        for fault in faults {
            assert!(self.faults.contains_key(fault), "no run had {fault:?}");
        }
        for path in paths {
            assert!(self.paths.contains_key(path), "no run reached {path:?}");
        }
    }
}

impl Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Faults injected:")?;
        for (fault, count) in &self.faults {
            writeln!(f, "{count:>10}  {fault:?}")?;
        }
        writeln!(f, "Runs that reached each path:")?;
        for (path, count) in &self.paths {
            writeln!(f, "{count:>10}  {path:?}")?;
        }
        let (faults, grants, events, runs) = (self.faults(), self.grants, self.events, self.runs);
        write!(
            f,
            "{faults} faults, {grants} grants and {events} events in {runs} runs"
        )
    }
}
