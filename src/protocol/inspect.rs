//! Looking at a lock from outside, and breaking one of its grants.

use std::time::Duration;

use redis::{Cmd, RedisWrite, Value};

use super::reply::complaint;
use super::{Key, Keyspace, RequestError, Response, Script};
use crate::inspect::{Access, Holder, LockKind, LockStatus, Process, Waiter};

/// The most holders, and the most waiters, that a status names.
const MAX_NAMED: usize = 100;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Inspect {
    Status,
    Break { token: u64 },
}

/// A reply to [`Inspect::Status`], as `look.lua` makes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RawStatus {
    kind: String,
    now: Duration,
    holders: (usize, Vec<Line>),
    waiters: (usize, Vec<Line>),
}

/// An owner, its token or ticket, and the ms that it has left.
type Line = (String, u64, i64);

impl Inspect {
    pub(super) fn encode(
        self,
        key: &Key,
        keyspace: &Keyspace,
        counter: impl FnOnce() -> String,
        call: impl FnOnce(&'static Script) -> Cmd,
    ) -> Cmd {
        let mut command = call(Script::of_inspection(self));
        command.arg(4).arg(&**key.text());
        command.write_arg_fmt(keyspace.queue(key));
        command.arg(counter());
        command.write_arg_fmt(keyspace.redisson_queue(key));
        match self {
            Self::Status => command.arg(MAX_NAMED),
            Self::Break { token } => command.arg(token).arg(keyspace.inboxes()),
        };
        command
    }

    pub(super) fn decode(self, value: &Value) -> Result<Response, RequestError> {
        match self {
            Self::Break { .. } => Response::found(value),
            Self::Status => match RawStatus::read(value) {
                Some(status) => Ok(Response::RawStatus(Box::new(status))),
                None => Err(complaint(value)),
            },
        }
    }
}

impl RawStatus {
    fn read(value: &Value) -> Option<Self> {
        let (kind, now, holding, holders, waiting, waiters) =
            redis::from_redis_value_ref::<(_, _, _, Vec<Value>, _, Vec<Value>)>(value).ok()?;
        let lines = |lines: Vec<Value>| {
            let lines = lines.into_iter().map(|it| redis::from_redis_value(it).ok());
            lines.collect::<Option<Vec<Line>>>()
        };
        Some(Self {
            kind,
            now: Duration::from_millis(now),
            holders: (holding, lines(holders)?),
            waiters: (waiting, lines(waiters)?),
        })
    }

    pub(crate) fn into_status(mut self, key: &Key, keyspace: &Keyspace) -> LockStatus {
        // A token or a ticket is the server's time, in microseconds, when it was drawn.
        let since = |drawn: u64| self.now.saturating_sub(Duration::from_micros(drawn));
        for lines in [&mut self.holders.1, &mut self.waiters.1] {
            lines.sort_by_key(|&(_, drawn, _)| drawn);
        }
        let holders = self.holders.1.iter().map(|(owner, token, ms)| {
            let (owner, token) = (read_owner(owner, keyspace), (*token > 0).then_some(*token));
            Holder {
                access: owner.as_ref().map_or(Access::Exclusive, |it| it.access),
                process: owner.map(|owner| owner.process),
                token,
                held_for: token.map(since),
                ttl_left: u64::try_from(*ms).ok().map(Duration::from_millis),
            }
        });
        let waiters = self.waiters.1.iter().filter_map(|(owner, ticket, _)| {
            let Claimant {
                process, access, ..
            } = read_owner(owner, keyspace)?;
            Some(Waiter {
                process,
                access,
                waited: since(*ticket),
            })
        });
        let awaited = || read_owner(&self.waiters.1.first()?.0, keyspace).map(|owner| owner.kind);
        LockStatus {
            name: key.name().to_owned(),
            kind: match self.holders.0 {
                0 => awaited(),
                _ => Some(read_kind(&self.kind)),
            },
            holder_count: self.holders.0,
            holders: holders.collect(),
            waiter_count: self.waiters.0,
            waiters: waiters.take(MAX_NAMED).collect(),
        }
    }
}

struct Claimant {
    kind: LockKind,
    access: Access,
    process: Process,
}

/// Reads `number:client:ttl:kind:permits:pid:host:label`.
fn read_owner(text: &str, keyspace: &Keyspace) -> Option<Claimant> {
    let fields: Vec<_> = text.splitn(8, ':').collect();
    let [_, client, _, kind, permits, pid, host, label] = fields[..] else {
        return None;
    };
    let kind = read_kind(kind);
    Some(Claimant {
        kind,
        access: match (kind, permits) {
            (LockKind::Semaphore { .. }, _) => Access::Permits(permits.parse().ok()?),
            (LockKind::RwLock, "1") => Access::Shared,
            _ => Access::Exclusive,
        },
        process: Process {
            host: host.to_owned(),
            pid: pid.parse().ok()?,
            label: (!label.is_empty()).then(|| label.to_owned()),
            is_this_client: client == keyspace.client,
        },
    })
}

fn read_kind(text: &str) -> LockKind {
    match (text, text.strip_prefix("semaphore/").map(str::parse)) {
        ("mutex", _) => LockKind::Mutex,
        ("rwlock", _) => LockKind::RwLock,
        ("redisson", _) => LockKind::Redisson,
        (_, Some(Ok(permits))) => LockKind::Semaphore { permits },
        _ => LockKind::Foreign,
    }
}
