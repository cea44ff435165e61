//! A claim as the server knows it. `owner.lua` reads these texts.

use std::time::Duration;

use super::command::CommandWriter;
use super::keys::{FORMAT, Id, Keyspace};
use super::kind::{ClaimKind, Lock};

const ATTEMPT_ZEROS: &str = "000000000000000";

/// Numbers a client's attempts at a majority of a quorum, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Attempt(u64);

impl Attempt {
    /// Moves on to the next, and gives it.
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// An owner or, with a token, a grant, which is also what a mutex's key holds.
pub(super) struct OwnerText<'a> {
    pub(super) lock: &'a Lock,
    pub(super) id: Id,
    /// Follows the claim's number as 15 digits, which `attempt.lua` reads.
    pub(super) attempt: Option<Attempt>,
    pub(super) token: Option<u64>,
}

/// Writes the owners of one command. What follows their numbers is built once for those that are alike.
pub(super) fn write_owners<'a>(
    owners: impl Iterator<Item = OwnerText<'a>>,
    keyspace: &Keyspace,
    out: &mut CommandWriter<'_>,
) {
    let (mut rest, mut rest_of) = (String::with_capacity(128), None::<(ClaimKind, Duration)>);
    let mut digits = [itoa::Buffer::new(); 3];
    for owner in owners {
        let (Lock { kind, ttl, .. }, [token, id, attempt]) = (owner.lock, &mut digits);
        if rest_of.replace((*kind, *ttl)) != Some((*kind, *ttl)) || *kind == ClaimKind::Candidate {
            owner.write_rest(keyspace, &mut rest);
        }
        let (id, rest) = (id.format(owner.id), rest.as_str());
        let grant = owner.token.map(|it| [FORMAT, token.format(it), ":"]);
        match (grant, owner.attempt) {
            (None, None) => out.joined([id, rest].map(str::as_bytes)),
            (Some([a, b, c]), None) => out.joined([a, b, c, id, rest].map(str::as_bytes)),
            (grant, Some(Attempt(number))) => {
                let ([a, b, c], number) = (grant.unwrap_or_default(), attempt.format(number));
                let zeros = ATTEMPT_ZEROS.get(number.len()..).unwrap_or_default();
                out.joined([a, b, c, id, zeros, number, rest].map(str::as_bytes))
            }
        };
    }
}

impl OwnerText<'_> {
    fn write_rest(&self, keyspace: &Keyspace, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        let ttl = digits.format(self.lock.ttl.as_millis() as u64);
        // The 0 lets `clock.lua` cut the grant back to its TTL. A quorum's `min_hold` would keep it.
        let mark = if self.attempt.is_none() { ":0" } else { ":" };
        text.clear();
        text.extend([":", &keyspace.client, mark, ttl, ":"]);
        self.lock.kind.write_in_owner(text);
        text.push_str(&keyspace.process);
        if self.lock.kind == ClaimKind::Candidate {
            let value = self.lock.key.value();
            text.extend([value, "#", digits.format(value.len())]);
        }
    }
}
