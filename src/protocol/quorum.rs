//! What is asked of one server of a quorum, and how it votes.

use std::mem::discriminant;
use std::time::Duration;

use redis::{Cmd, RedisWrite, Value};

use super::batch::{GrantText, OwnerText};
use super::reply::{MAX_TOKEN, complaint};
use super::{Id, Keyspace, Lock, Op, RequestError, Response, Script};

/// Numbers a client's attempts at a majority, in order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attempt(u64);

impl Attempt {
    /// Moves on to the next, and gives it.
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }

    /// The number of the owner that a claim is in this attempt. `attempt.lua` reads this.
    fn number(self, claim: Id) -> u128 {
        u128::from(claim) * 10_u128.pow(15) + u128::from(self.0)
    }
}

/// One server's part in a step of a mutex. Each is safe to run twice, and after those of a later
/// [`Attempt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QuorumOp {
    /// Takes the key with a token of the server's own, unless it started less than `max_ttl` ago.
    Vote { max_ttl: Duration },
    /// Writes the agreed token back to the owner's key, unless that has a higher one.
    Seal { token: u64 },
    /// Gives the owner's key this token, and `lease` to live.
    Renew { token: u64, lease: Duration },
    /// Creates a holder's key, if there is none.
    Restore { token: u64 },
    /// Deletes the owner's key, whatever its token.
    Release,
}

/// A server's answer to [`QuorumOp::Vote`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vote {
    Granted {
        token: u64,
    },
    /// `holder` is the same on every server for the same owner.
    Busy {
        holder: u64,
    },
    /// The key is free, but the server may have forgotten it.
    Young {
        seconds_left: u64,
    },
}

impl QuorumOp {
    /// Whether one command can carry both, given locks of one TTL.
    pub(super) fn batches_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Renew { lease: a, .. }, Self::Renew { lease: b, .. }) => a == b,
            _ => discriminant(&self) == discriminant(&other),
        }
    }

    fn token(self) -> Option<u64> {
        match self {
            Self::Seal { token } | Self::Renew { token, .. } | Self::Restore { token } => {
                Some(token)
            }
            Self::Vote { .. } | Self::Release => None,
        }
    }

    /// Builds the command for `requests`, which are all like this motion on a lock of this `ttl`.
    pub(super) fn encode<'a>(
        self,
        ttl: Duration,
        requests: impl ExactSizeIterator<Item = (Id, &'a Op)> + Clone,
        keyspace: &Keyspace,
        counter: impl FnOnce() -> String,
        call: impl FnOnce(&'static Script) -> Cmd,
    ) -> Cmd {
        let count = requests.len();
        let claims = requests.filter_map(|(id, op)| match op {
            Op::Quorum(lock, motion, attempt) => {
                let id = attempt.number(id);
                Some((OwnerText { keyspace, id, lock }, *motion))
            }
            _ => None,
        });
        let keys = claims.clone().map(|(OwnerText { lock, .. }, _)| lock);
        let keys = keys.map(|Lock { key, .. }| key);

        let mut command = call(Script::of_motion(self));
        command.arg(match self {
            Self::Vote { .. } => 2 * count + 1,
            Self::Release => count,
            _ => count + 1,
        });
        for key in keys.clone() {
            command.write_arg(key.text().as_bytes());
        }
        if let Self::Vote { .. } = self {
            keys.for_each(|key| command.write_arg_fmt(keyspace.queue(key)));
        }
        if self != Self::Release {
            command.arg(counter());
        }
        for (owner, motion) in claims {
            match motion.token() {
                Some(token) => command.write_arg_fmt(GrantText(token, owner)),
                None => command.write_arg_fmt(owner),
            }
        }
        let ms = |time: Duration| time.as_millis() as u64;
        match self {
            Self::Vote { max_ttl } => command.arg(ms(ttl)).arg(ms(max_ttl)),
            Self::Seal { .. } => command.arg(ms(ttl)).arg("seal"),
            Self::Renew { lease, .. } => command.arg(ms(lease)).arg("renew"),
            Self::Restore { .. } => command.arg(ms(ttl)).arg("restore"),
            Self::Release => &mut command,
        };
        command
    }

    /// Reads one claim's element of a script's reply.
    pub(super) fn decode(self, value: &Value) -> Result<Response, RequestError> {
        use Value::{BulkString, Int};

        let Self::Vote { .. } = self else {
            return Response::found(value);
        };
        let Some([Int(server), BulkString(word), Int(number @ 0..MAX_TOKEN)]) = value.as_sequence()
        else {
            return Err(complaint(value));
        };
        let vote = match (&word[..], *number as u64) {
            (b"granted", token @ 1..) => Vote::Granted { token },
            (b"busy", holder) => Vote::Busy { holder },
            (b"young", seconds_left) => Vote::Young { seconds_left },
            _ => return Err(RequestError::malformed()),
        };
        let server = *server as u64;
        Ok(Response::Vote { server, vote })
    }
}
