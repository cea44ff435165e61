//! Turns requests that belong together into one command, and its reply into theirs.

use std::fmt::{self, Display};

use redis::{Cmd, RedisWrite, Value};

use super::{ClaimKind, ClaimOp, Id, Keyspace, Lock, Op, RequestError, Response, Script};

/// What every value of this format version starts with.
pub(super) const FORMAT: &str = "leasehold:1:";

/// One or more requests that all [batch with](Op::batches_with) each other.
pub(crate) struct Batch<I>(pub(crate) I);

impl<'a, I: ExactSizeIterator<Item = (Id, &'a Op)> + Clone> Batch<I> {
    /// Builds the command. `per_slot` says that the server keeps slots apart, and `is_cached`
    /// whether a script can be named by its hash.
    pub(crate) fn encode(
        &self,
        keyspace: &Keyspace,
        per_slot: bool,
        is_cached: impl FnOnce(&'static Script) -> bool,
    ) -> Cmd {
        let count = self.0.len();
        let call = |script: &'static Script| {
            let mut command = Cmd::with_capacity(8 + 3 * count, 200 + 200 * count);
            match is_cached(script) {
                true => command.arg("EVALSHA").arg(&script.hash),
                false => command.arg("EVAL").arg(&script.source),
            };
            command
        };
        let keys = self.0.clone().filter_map(|(_, op)| op.key());
        let slot = keys.clone().next().map(|key| key.slot());
        let counter = || keyspace.counter(slot.filter(|_| per_slot));
        match self.0.clone().next() {
            Some((_, Op::Inspect(key, what))) => what.encode(key, keyspace, counter, call),
            Some((_, Op::Claim(lock, step))) => {
                let mut command = call(Script::of(lock.kind, *step));
                self.encode_claims(&mut command, (lock, *step), keyspace, counter);
                command
            }
            Some((id, Op::Cache(op))) => op.encode(id, keys, keyspace, counter, call),
            Some((_, Op::Quorum(lock, motion, _))) => {
                motion.encode(lock.ttl, self.0.clone(), keyspace, counter, call)
            }
            Some((_, Op::Ping)) | None => redis::cmd("PING"),
        }
    }

    /// Adds the keys and arguments of claims that are all like `first`.
    fn encode_claims(
        &self,
        command: &mut Cmd,
        first: (&Lock, ClaimOp),
        keyspace: &Keyspace,
        counter: impl FnOnce() -> String,
    ) {
        let (lock, step) = first;
        let claims = self.0.clone().filter_map(|(id, op)| match op {
            Op::Claim(lock, step) => Some((OwnerText { keyspace, id, lock }, *step)),
            _ => None,
        });
        // A renewal declares only the lock's key, so that it works while a slot migrates.
        let renewing = matches!(step, ClaimOp::Renew { .. });
        let reads_entry = lock.kind == ClaimKind::Load && matches!(step, ClaimOp::Acquire { .. });
        command.arg(match renewing {
            true => self.0.len(),
            false => 2 * self.0.len() + 1 + usize::from(reads_entry),
        });
        for (OwnerText { lock, .. }, _) in claims.clone() {
            match lock.kind {
                ClaimKind::Load => command.write_arg_fmt(keyspace.load(&lock.key)),
                _ => command.write_arg(lock.key.text().as_bytes()),
            }
        }
        if !renewing {
            for (OwnerText { lock, .. }, _) in claims.clone() {
                command.write_arg_fmt(match lock.kind {
                    ClaimKind::Load => keyspace.load_queue(&lock.key),
                    ClaimKind::Redisson => keyspace.redisson_queue(&lock.key),
                    _ => keyspace.queue(&lock.key),
                });
            }
            command.arg(counter());
        }
        if reads_entry {
            command.arg(&**lock.key.text());
        }

        for (owner, step) in claims {
            match step {
                ClaimOp::Renew { token }
                | ClaimOp::Linger { token, .. }
                | ClaimOp::Release { token: Some(token) } => {
                    command.write_arg_fmt(GrantText(token, owner));
                }
                ClaimOp::Acquire { .. } | ClaimOp::Release { token: None } => {
                    command.write_arg_fmt(owner);
                }
            }
        }
        let ttl = lock.ttl.as_millis() as u64;
        match (step, lock.kind) {
            (ClaimOp::Acquire { .. }, ClaimKind::ReadBeside { writer }) => {
                command.arg(ttl).arg(writer).arg(keyspace.inboxes())
            }
            (ClaimOp::Acquire { wait }, _) => command.arg(ttl).arg(wait).arg(keyspace.inboxes()),
            (ClaimOp::Renew { .. }, _) => command.arg(ttl),
            (ClaimOp::Linger { ms, .. }, _) => command.arg(ms).arg(keyspace.inboxes()),
            (ClaimOp::Release { .. }, _) => command.arg(keyspace.inboxes()),
        };
    }

    /// Gives each request its reply, unless the command failed as a whole.
    pub(crate) fn decode(
        &self,
        value: Value,
    ) -> Result<Vec<Result<Response, RequestError>>, RequestError> {
        let decode = |(_, op): (Id, &Op), value: &Value| match (op, value) {
            (Op::Inspect(_, what), _) => what.decode(value),
            (Op::Claim(lock, step), _) => Response::decode(lock.kind, *step, value),
            (Op::Cache(op), _) => op.decode(value),
            (Op::Quorum(_, motion, _), _) => motion.decode(value),
            (Op::Ping, Value::SimpleString(pong)) if pong == "PONG" => Ok(Response::Pong),
            (Op::Ping, _) => Err(RequestError::malformed()),
        };
        let requests = self.0.clone();
        match &value {
            Value::ServerError(error) => Err(RequestError::from_server(error)),
            Value::Array(values) if values.len() == requests.len() => {
                Ok(requests.zip(values).map(|(r, v)| decode(r, v)).collect())
            }
            Value::SimpleString(_) => Ok(requests.map(|r| decode(r, &value)).collect()),
            _ => Err(RequestError::malformed()),
        }
    }
}

/// A claim as the server knows it. `owner.lua` reads this.
pub(super) struct OwnerText<'a, N = Id> {
    pub(super) keyspace: &'a Keyspace,
    pub(super) id: N,
    pub(super) lock: &'a Lock,
}

impl<N: Display> Display for OwnerText<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { keyspace, id, lock } = self;
        write!(
            f,
            "{id}:{}:{}:",
            keyspace.client,
            lock.ttl.as_millis() as u64
        )?;
        match lock.kind {
            ClaimKind::Mutex | ClaimKind::Load => f.write_str("mutex:1:"),
            ClaimKind::Read | ClaimKind::ReadBeside { .. } => f.write_str("rwlock:1:"),
            ClaimKind::Write => f.write_str("rwlock:4294967296:"),
            ClaimKind::Permits { count, limit } => write!(f, "semaphore/{limit}:{count}:"),
            ClaimKind::Redisson => f.write_str("redisson:1:"),
        }?;
        f.write_str(&keyspace.about)
    }
}

/// A token and its owner, which is also what a mutex's key holds.
pub(super) struct GrantText<'a, N = Id>(pub(super) u64, pub(super) OwnerText<'a, N>);

impl<N: Display> Display for GrantText<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT}{}:{}", self.0, self.1)
    }
}
