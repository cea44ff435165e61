//! A claim as the server knows it. `owner.lua` reads these texts.

use redis::{RedisWrite, ToRedisArgs};

use super::keys::{FORMAT, Id, Keyspace, append};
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

/// Is written as an owner or, with a token, as a grant, which is also what a mutex's key holds.
pub(super) struct OwnerText<'a> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) lock: &'a Lock,
    pub(super) id: Id,
    /// Follows the claim's number as 15 digits, which `attempt.lua` reads.
    pub(super) attempt: Option<Attempt>,
    pub(super) token: Option<u64>,
}

impl ToRedisArgs for OwnerText<'_> {
    fn write_redis_args<W: RedisWrite + ?Sized>(&self, out: &mut W) {
        let (text, mut digits) = (&mut out.writer_for_next_arg(), itoa::Buffer::new());
        if let Some(token) = self.token {
            append(text, [FORMAT, digits.format(token), ":"]);
        }
        append(text, [digits.format(self.id)]);
        if let Some(Attempt(attempt)) = self.attempt {
            let attempt = digits.format(attempt);
            append(
                text,
                [
                    ATTEMPT_ZEROS.get(attempt.len()..).unwrap_or_default(),
                    attempt,
                ],
            );
        }
        let ttl = digits.format(self.lock.ttl.as_millis() as u64);
        // The 0 lets `clock.lua` cut the grant back to its TTL. A quorum's `min_hold` would keep it.
        let mark = if self.attempt.is_none() { ":0" } else { ":" };
        append(text, [":", &self.keyspace.client, mark, ttl, ":"]);
        self.lock.kind.write_in_owner(text);
        append(text, [&self.keyspace.process]);
        if self.lock.kind == ClaimKind::Candidate {
            let value = self.lock.key.value();
            append(text, [value, "#", digits.format(value.len())]);
        }
    }
}
