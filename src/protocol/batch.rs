//! Turns requests that belong together into one command, and its reply into theirs.

use std::fmt::{self, Display};

use redis::{Cmd, RedisWrite, Value};

use super::{Fault, Id, Kind, Lock, Op, Reply, Script, Space, Step};

/// What every value of this format version starts with.
pub(super) const FORMAT: &str = "leasehold:1:";

/// One or more requests that all [batch with](Op::batches_with) each other.
pub(crate) struct Batch<I>(pub(crate) I);

impl<'a, I: ExactSizeIterator<Item = (Id, &'a Op)> + Clone> Batch<I> {
    /// Builds the command. `per_slot` says that the server keeps slots apart, and `is_cached`
    /// whether a script can be named by its hash.
    pub(crate) fn encode(
        &self,
        space: &Space,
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
        let counter = || space.counter(slot.filter(|_| per_slot));
        match self.0.clone().next() {
            Some((_, Op::Inspect(key, what))) => what.encode(key, space, counter, call),
            Some((_, Op::Claim(lock, step))) => {
                let mut command = call(Script::of(lock.kind, *step));
                self.encode_claims(&mut command, (lock, *step), space, counter);
                command
            }
            Some((id, Op::Cache(op))) => op.encode(id, keys, space, counter, call),
            Some((_, Op::Quorum(lock, motion, _))) => {
                motion.encode(lock.ttl, self.0.clone(), space, counter, call)
            }
            Some((_, Op::Ping)) | None => redis::cmd("PING"),
        }
    }

    /// Adds the keys and arguments of claims that are all like `first`.
    fn encode_claims(
        &self,
        command: &mut Cmd,
        first: (&Lock, Step),
        space: &Space,
        counter: impl FnOnce() -> String,
    ) {
        let (lock, step) = first;
        let claims = self.0.clone().filter_map(|(id, op)| match op {
            Op::Claim(lock, step) => Some((Owner { space, id, lock }, *step)),
            _ => None,
        });
        // A renewal declares only the lock's key, so that it works while a slot migrates.
        let renewing = matches!(step, Step::Renew { .. });
        let reads_entry = lock.kind == Kind::Load && matches!(step, Step::Acquire { .. });
        command.arg(match renewing {
            true => self.0.len(),
            false => 2 * self.0.len() + 1 + usize::from(reads_entry),
        });
        for (Owner { lock, .. }, _) in claims.clone() {
            match lock.kind {
                Kind::Load => command.write_arg_fmt(space.load(&lock.key)),
                _ => command.write_arg(lock.key.text().as_bytes()),
            }
        }
        if !renewing {
            for (Owner { lock, .. }, _) in claims.clone() {
                command.write_arg_fmt(match lock.kind {
                    Kind::Load => space.load_queue(&lock.key),
                    Kind::Redisson => space.redisson_queue(&lock.key),
                    _ => space.queue(&lock.key),
                });
            }
            command.arg(counter());
        }
        if reads_entry {
            command.arg(&**lock.key.text());
        }

        for (owner, step) in claims {
            match step {
                Step::Renew { token }
                | Step::Linger { token, .. }
                | Step::Release { token: Some(token) } => {
                    command.write_arg_fmt(Grant(token, owner));
                }
                Step::Acquire { .. } | Step::Release { token: None } => {
                    command.write_arg_fmt(owner);
                }
            }
        }
        let ttl = lock.ttl.as_millis() as u64;
        match (step, lock.kind) {
            (Step::Acquire { .. }, Kind::ReadBeside { writer }) => {
                command.arg(ttl).arg(writer).arg(space.inboxes())
            }
            (Step::Acquire { wait }, _) => command.arg(ttl).arg(wait).arg(space.inboxes()),
            (Step::Renew { .. }, _) => command.arg(ttl),
            (Step::Linger { ms, .. }, _) => command.arg(ms).arg(space.inboxes()),
            (Step::Release { .. }, _) => command.arg(space.inboxes()),
        };
    }

    /// Gives each request its reply, unless the command failed as a whole.
    pub(crate) fn decode(&self, value: Value) -> Result<Vec<Result<Reply, Fault>>, Fault> {
        let decode = |(_, op): (Id, &Op), value: &Value| match (op, value) {
            (Op::Inspect(_, what), _) => what.decode(value),
            (Op::Claim(lock, step), _) => Reply::decode(lock.kind, *step, value),
            (Op::Cache(op), _) => op.decode(value),
            (Op::Quorum(_, motion, _), _) => motion.decode(value),
            (Op::Ping, Value::SimpleString(pong)) if pong == "PONG" => Ok(Reply::Pong),
            (Op::Ping, _) => Err(Fault::nonsense()),
        };
        let requests = self.0.clone();
        match &value {
            Value::ServerError(error) => Err(Fault::from_server(error)),
            Value::Array(values) if values.len() == requests.len() => {
                Ok(requests.zip(values).map(|(r, v)| decode(r, v)).collect())
            }
            Value::SimpleString(_) => Ok(requests.map(|r| decode(r, &value)).collect()),
            _ => Err(Fault::nonsense()),
        }
    }
}

/// A claim as the server knows it. `owner.lua` reads this.
pub(super) struct Owner<'a, N = Id> {
    pub(super) space: &'a Space,
    pub(super) id: N,
    pub(super) lock: &'a Lock,
}

impl<N: Display> Display for Owner<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { space, id, lock } = self;
        write!(f, "{id}:{}:{}:", space.client, lock.ttl.as_millis() as u64)?;
        match lock.kind {
            Kind::Mutex | Kind::Load => f.write_str("mutex:1:"),
            Kind::Read | Kind::ReadBeside { .. } => f.write_str("rwlock:1:"),
            Kind::Write => f.write_str("rwlock:4294967296:"),
            Kind::Permits { count, limit } => write!(f, "semaphore/{limit}:{count}:"),
            Kind::Redisson => f.write_str("redisson:1:"),
        }?;
        f.write_str(&space.about)
    }
}

/// A token and its owner, which is also what a mutex's key holds.
pub(super) struct Grant<'a, N = Id>(pub(super) u64, pub(super) Owner<'a, N>);

impl<N: Display> Display for Grant<'_, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{FORMAT}{}:{}", self.0, self.1)
    }
}
