//! Which kinds of lock share a name, and which of their grants may be held at once.

use crate::protocol::ClaimKind::{
    self, Load, LocalTurns, Mutex, Permits, Read, ReadBeside, Redisson, Write,
};

/// The kinds that can use one name together. A downgrade comes of holding a `Write`.
pub(super) const FAMILIES: &[&[ClaimKind]] = &[
    &[Mutex],
    &[Mutex],
    &[Read, Read, Write],
    &[Read, Write],
    &[permits(1), permits(1), permits(2), permits(3)],
    &[Redisson],
    &[Mutex, Redisson],
    &[Load],
    &[turns(3)],
    &[turns(4), turns(4), turns(2), Mutex],
];

const fn permits(count: u32) -> ClaimKind {
    Permits { count, limit: 3 }
}

const fn turns(turns: u32) -> ClaimKind {
    LocalTurns { turns }
}

/// Whether grants of these kinds, with these tokens, may be held at once.
pub(super) fn fit(grants: impl Iterator<Item = (ClaimKind, u64)> + Clone) -> bool {
    const READERS: u64 = 1 << 32;
    let is_there = |writer| grants.clone().any(|grant| grant == (Write, writer));
    let mut taken = 0;
    grants.clone().all(|(kind, _)| {
        let (permits, limit) = match kind {
            Mutex | LocalTurns { .. } | Redisson | Load => (1, 1),
            ReadBeside { writer } if is_there(writer) => (0, READERS),
            Read | ReadBeside { .. } => (1, READERS),
            Write => (READERS, READERS),
            Permits { count, limit } => (count.into(), limit.into()),
            other => unreachable!("{other:?} has a simulation of its own"),
        };
        taken += permits;
        taken <= limit
    })
}
