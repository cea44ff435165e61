//! Turns requests that belong together into one command, and its reply into theirs.

use std::fmt::{self, Display};

use redis::{Cmd, RedisWrite, Value};

use super::{Fault, Id, Kind, Lock, Op, Reply, Script, Space, Step};

/// What every value of this format version starts with.
const FORMAT: &str = "leasehold:1:";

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
        let Some((_, Op::Claim(lock, step))) = self.0.clone().next() else {
            return redis::cmd("PING");
        };
        let claims = self.0.clone().filter_map(|(id, op)| match op {
            Op::Claim(lock, step) => Some((Owner { space, id, lock }, *step)),
            Op::Ping => None,
        });
        let count = self.0.len();
        let script = Script::of(lock.kind, *step);
        let mut command = Cmd::with_capacity(8 + 3 * count, 200 + 200 * count);
        if is_cached(script) {
            command.arg("EVALSHA").arg(&script.hash);
        } else {
            command.arg("EVAL").arg(&script.source);
        }

        // A renewal declares only the lock's key, so that it works while a slot migrates.
        let renewing = matches!(step, Step::Renew { .. });
        command.arg(if renewing { count } else { 2 * count + 1 });
        for (owner, _) in claims.clone() {
            command.arg(&**owner.lock.key.text());
        }
        if !renewing {
            for (owner, _) in claims.clone() {
                command.write_arg_fmt(space.queue(&owner.lock.key));
            }
            command.arg(space.counter(per_slot.then_some(lock.key.slot())));
        }

        for (owner, step) in claims {
            match step {
                Step::Renew { token } | Step::Release { token: Some(token) } => {
                    command.write_arg_fmt(format_args!("{FORMAT}{token}:{owner}"));
                }
                Step::Acquire { .. } | Step::Release { token: None } => {
                    command.write_arg_fmt(owner);
                }
            }
        }
        let ttl = lock.ttl.as_millis() as u64;
        match *step {
            Step::Acquire { wait } => command.arg(ttl).arg(wait).arg(space.inboxes()),
            Step::Renew { .. } => command.arg(ttl),
            Step::Release { .. } => command.arg(space.inboxes()),
        };
        command
    }

    /// Gives each request its reply, unless the command failed as a whole.
    pub(crate) fn decode(&self, value: Value) -> Result<Vec<Result<Reply, Fault>>, Fault> {
        let decode = |(_, op): (Id, &Op), value: &Value| match (op, value) {
            (Op::Claim(_, step), _) => Reply::decode(*step, value),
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
struct Owner<'a> {
    space: &'a Space,
    id: Id,
    lock: &'a Lock,
}

impl Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { space, id, lock } = self;
        let ttl = lock.ttl.as_millis() as u64;
        let kind = match lock.kind {
            Kind::Mutex => "mutex:1",
        };
        write!(f, "{id}:{}:{ttl}:{kind}:{}", space.client, space.about)
    }
}
