//! Turns requests that belong together into one command, and its reply into theirs.

use std::time::Duration;

use redis::{Cmd, Value};

use super::cache::CacheEntry;
use super::command::{Arguments, CommandWriter};
use super::error::{Recovery, RequestError};
use super::exchange::Request;
use super::guarded::{GuardedTry, Receipt};
use super::keys::{Keyspace, MAX_TOKEN};
use super::kind::{ClaimKind, LOAD_QUEUE, LOCK_QUEUES, Lock, QUEUE};
use super::owner::{OwnerText, write_owners};
use super::recipes::{RawLeader, RunRecord, Share};
use super::request::{ClaimOp, Op, QueueEntry, QuorumOp, Replay, Response, Vote};
use super::script::Script;
use super::status::RawStatus;

/// One or more requests that all [batch with](Op::batches_with) each other.
pub(crate) struct Batch<I>(pub(crate) I);

impl<'a, I: ExactSizeIterator<Item = &'a Request> + Clone> Batch<I> {
    /// As [`Self::write`], for a connection of the `redis` crate.
    pub(crate) fn encode(
        &self,
        keyspace: &Keyspace,
        per_slot: bool,
        is_cached: impl FnOnce(&'static Script) -> bool,
    ) -> Cmd {
        let (mut packed, mut command) = (Vec::new(), Cmd::new());
        self.write(&mut packed, keyspace, per_slot, is_cached);
        let words = redis::parse_redis_value(&packed).ok();
        let words = words.and_then(|it| redis::from_redis_value::<Vec<Vec<u8>>>(it).ok());
        command.arg(words.expect("a command is an array of strings"));
        command
    }

    /// Adds the command to a buffer. `per_slot` says that the server keeps slots apart, and
    /// `is_cached` whether a script can be named by its hash.
    pub(crate) fn write(
        &self,
        buffer: &mut Vec<u8>,
        keyspace: &Keyspace,
        per_slot: bool,
        is_cached: impl FnOnce(&'static Script) -> bool,
    ) {
        let first = self.0.clone().next().expect("a batch is never empty");
        let (count, properties) = (self.0.len(), first.op.properties());
        let mut command = CommandWriter::new(buffer);
        let out = &mut command;
        match properties.script {
            Some(script) if is_cached(script) => out.arg("EVALSHA").arg(script.hash()),
            Some(script) => out.arg("EVAL").arg(script.source()),
            None => out,
        };
        let keys = self.0.clone().filter_map(|request| request.op.key());
        let counter =
            || keyspace.counter(first.op.key().filter(|_| per_slot).map(|key| key.slot()));
        let receipt = (first.op.key())
            .filter(|_| properties.replay == Replay::WithReceipt)
            .map(|key| (keyspace.receipt(key, first.tag.id), first.is_retry));
        let receipt_of =
            |key, it: &GuardedTry| format!("{}:{}", keyspace.receipt(key, first.tag.id), it.number);
        let helper = |role, key| keyspace.helper(role, key);
        let owners = |out: &mut CommandWriter| {
            write_owners(self.0.clone().filter_map(owner_of), keyspace, out);
        };
        let ms = |time: Duration| time.as_millis() as u64;

        match &first.op {
            Op::Ping => _ = out.arg("PING"),
            Op::Echo(key) => _ = out.arg((1, key, keyspace.inbox())),
            &Op::Claim(Lock { ref key, kind, ttl }, op) => {
                // A renewal declares only the lock's key, so that it works while a slot migrates.
                let is_renewal = matches!(op, ClaimOp::Renew { .. });
                let is_load = kind == ClaimKind::Load;
                let entry = (is_load && matches!(op, ClaimOp::Acquire { .. })).then_some(key);
                out.arg(match is_renewal {
                    true => count,
                    false => 2 * count + 1 + usize::from(entry.is_some()),
                });
                keys.clone().for_each(|key| match is_load {
                    true => _ = out.arg(helper("load", key)),
                    false => _ = out.arg(key),
                });
                if !is_renewal {
                    let queue = kind.properties().queue;
                    keys.for_each(|key| helper(queue, key).write(out));
                    out.arg(counter()).arg(entry);
                }
                owners(out);
                match (op, kind) {
                    (
                        ClaimOp::Acquire { .. },
                        ClaimKind::ReadBeside { writer: token } | ClaimKind::Accept { token },
                    ) => out.arg(ms(ttl)).arg(token).arg(keyspace.inboxes()),
                    (ClaimOp::Acquire { wait }, _) => {
                        out.arg(ms(ttl)).arg(wait).arg(keyspace.inboxes())
                    }
                    (ClaimOp::Renew { .. }, _) => out.arg(ms(ttl)),
                    (ClaimOp::Linger { ms, .. }, _) => out.arg(ms).arg(keyspace.inboxes()),
                    (ClaimOp::Release { .. }, _) => out.arg(keyspace.inboxes()),
                };
            }
            &Op::Quorum(Lock { ttl, .. }, op, _) => {
                let queues = matches!(op, QuorumOp::Vote { .. }).then_some(count);
                let counter = (op != QuorumOp::Release).then(counter);
                out.arg(count + queues.unwrap_or(0) + usize::from(counter.is_some()));
                keys.clone().for_each(|key| _ = out.arg(key));
                let queues = keys.take(queues.unwrap_or(0));
                queues.for_each(|key| helper(QUEUE, key).write(out));
                owners(out.arg(counter));
                match op {
                    QuorumOp::Vote { max_ttl } => out.arg(ms(ttl)).arg(ms(max_ttl)),
                    QuorumOp::Seal { .. } => out.arg(ms(ttl)).arg("seal"),
                    QuorumOp::Renew { lease, .. } => out.arg(ms(lease)).arg("renew"),
                    QuorumOp::Restore { .. } => out.arg(ms(ttl)).arg("restore"),
                    QuorumOp::Release => out,
                };
            }
            Op::Status(key) | Op::Break(key, _) => {
                let [queue, other_queue] = LOCK_QUEUES.map(|role| helper(role, key));
                out.arg((4, key, queue, counter(), other_queue));
                match first.op {
                    Op::Break(_, token) => out.arg(token).arg(keyspace.inboxes()),
                    _ => out.arg(RawStatus::MAX_ROWS),
                };
            }
            Op::CacheGet(_) => _ = keys.fold(out.arg("MGET"), CommandWriter::arg),
            Op::CacheGetFresh(_) => _ = keys.fold(out.arg(count), CommandWriter::arg),
            Op::CacheGetPage(keys, false) => _ = out.arg("MGET").arg(&**keys),
            Op::CacheGetPage(keys, true) => _ = out.arg(keys.len()).arg(&**keys),
            Op::CacheStore(Lock { key, .. }, _, entry) | Op::CachePut(key, entry) => {
                out.arg((4, helper("load", key), helper(LOAD_QUEUE, key)));
                match receipt {
                    Some(receipt) => _ = out.arg(key).arg(receipt),
                    None => owners(out.arg(counter()).arg(key)),
                }
                entry.encode(out);
                out.arg(keyspace.inboxes());
            }
            Op::CacheEvict(key, entry) => _ = out.arg(1).arg(key).joined([entry.text()]),
            Op::GuardedRun(grant, it) => {
                let key = &grant.lock.key;
                out.arg((2 + it.commands.len(), key, receipt_of(key, it)));
                it.commands.keys().for_each(|key| _ = out.joined([key]));
                owners(out);
                it.commands.encode_arguments(out.arg(ms(it.keep)));
            }
            Op::GuardedResolve(key, it) => _ = out.arg((1, receipt_of(key, it), ms(it.keep))),
            Op::GuardedForget(key, it) => _ = out.arg((1, receipt_of(key, it))),
            Op::Waiters(..) => {
                out.arg(count);
                for request in self.0.clone() {
                    if let Op::Waiters(key, kind) = &request.op {
                        out.arg(helper(kind.properties().queue, key));
                    }
                }
            }
            Op::Leader(key) => _ = out.arg((1, key)),
            &Op::OnceAsk(ref key, period, is_new) => {
                out.arg((1, helper("once", key), ms(period), is_new));
            }
            Op::OnceDone(grant, period, started) => {
                let key = &grant.lock.key;
                let [queue, record] = [QUEUE, "once"].map(|role| helper(role, key));
                owners(out.arg((4, key, queue, counter(), record)));
                out.arg((ms(*period), started, keyspace.inboxes()));
            }
            Op::Offer(grant, window) => {
                let key = &grant.lock.key;
                owners(out.arg((3, key, helper(QUEUE, key), counter())));
                out.arg((ms(*window), keyspace.inboxes()));
            }
            Op::Plan(key, token, partitions) => {
                let plan = helper("plan", key);
                out.arg((2, key, plan, token, partitions, keyspace.inboxes()));
            }
        }
        command.finish();
    }

    /// Gives each request its reply, unless the command failed as a whole.
    pub(crate) fn decode(
        &self,
        value: Value,
    ) -> Result<Vec<Result<Response, RequestError>>, RequestError> {
        let ops = self.0.clone().map(|request| &request.op);
        match &value {
            Value::ServerError(error) => Err(ops.fold(RequestError::from_server(error), explain)),
            // Its reply is the whole array.
            Value::Array(_) if ops.clone().all(|op| matches!(op, Op::CacheGetPage(..))) => {
                Ok(ops.map(|op| decode(op, &value)).collect())
            }
            Value::Array(values) if values.len() == ops.len() => {
                Ok(ops.zip(values).map(|(op, it)| decode(op, it)).collect())
            }
            // A quick path that has served three or more claims alike says so once.
            Value::Array(values) => match &values[..] {
                [Value::BulkString(word), reply] if word == b"all" && ops.len() > 2 => {
                    Ok(ops.map(|op| decode(op, reply)).collect())
                }
                _ => Err(RequestError::malformed()),
            },
            Value::SimpleString(_) => Ok(ops.map(|op| decode(op, &value)).collect()),
            _ => Err(RequestError::malformed()),
        }
    }
}

/// Says what is wrong with the request, if that is why the server has turned it down.
fn explain(failed: RequestError, op: &Op) -> RequestError {
    match op {
        Op::GuardedRun(grant, it) if failed.recovery == Some(Recovery::SplitBySlot) => {
            let misplaced = it.commands.misplaced_key(&grant.lock.key);
            let error = misplaced.unwrap_or(failed.error);
            RequestError { error, ..failed }
        }
        _ => failed,
    }
}

/// The owner or the grant that a request names, if it is a claim's.
fn owner_of(request: &Request) -> Option<OwnerText<'_>> {
    use {ClaimOp as C, QuorumOp as Q};

    let mut id = request.tag.id;
    let (lock, attempt, token) = match request.op {
        Op::Claim(ref lock, op) => match op {
            C::Acquire { .. } => (lock, None, None),
            C::Renew { token } | C::Linger { token, .. } => (lock, None, Some(token)),
            C::Release { token } => (lock, None, token),
        },
        Op::Quorum(ref lock, op, attempt) => match op {
            Q::Vote { .. } | Q::Release => (lock, Some(attempt), None),
            Q::Seal { token } | Q::Renew { token, .. } | Q::Restore { token } => {
                (lock, Some(attempt), Some(token))
            }
        },
        Op::CacheStore(ref lock, token, _) => (lock, None, Some(token)),
        Op::GuardedRun(ref grant, _) | Op::Offer(ref grant, _) | Op::OnceDone(ref grant, ..) => {
            id = grant.claim;
            (&grant.lock, None, Some(grant.token))
        }
        Op::Waiters(..) | Op::Leader(_) | Op::OnceAsk(..) | Op::Plan(..) => return None,
        Op::GuardedResolve(..) | Op::GuardedForget(..) | Op::CacheGetPage(..) => return None,
        Op::Ping | Op::Echo(_) | Op::Status(_) | Op::Break(..) | Op::CacheGet(_) => return None,
        Op::CacheGetFresh(_) | Op::CachePut(..) | Op::CacheEvict(..) => return None,
    };
    Some(OwnerText {
        lock,
        id,
        attempt,
        token,
    })
}

/// Reads one request's element of a reply. A script puts text there if that request has failed.
fn decode(op: &Op, value: &Value) -> Result<Response, RequestError> {
    use {ClaimOp as C, QuorumOp as Q};

    let response = match op {
        Op::Ping => {
            matches!(value, Value::SimpleString(it) if it == "PONG").then_some(Response::Pong)
        }
        &Op::Claim(Lock { kind, .. }, C::Acquire { wait }) => {
            let unneeded = || fresh_entry(value).filter(|_| kind == ClaimKind::Load);
            acquired(value, kind, wait).or_else(|| Some(Response::Entry(Some(unneeded()?))))
        }
        Op::Quorum(_, Q::Vote { .. }, _) => vote(value),
        Op::Status(_) => RawStatus::read(value).map(|status| Response::Status(Box::new(status))),
        Op::CacheGet(_) => entry(value, false).map(Response::Entry),
        Op::CacheGetFresh(_) => entry(value, true).map(Response::Entry),
        Op::CacheGetPage(keys, asked_clock) => {
            let values = value
                .as_sequence()
                .filter(|it| (1..=keys.len()).contains(&it.len()));
            let entries = |it: &[Value]| it.iter().map(|it| entry(it, *asked_clock)).collect();
            values.and_then(entries).map(Response::Entries)
        }
        Op::Claim(_, C::Renew { .. } | C::Linger { .. } | C::Release { .. }) => found(value),
        Op::Quorum(_, Q::Seal { .. } | Q::Renew { .. } | Q::Restore { .. } | Q::Release, _) => {
            found(value)
        }
        Op::Break(..) | Op::CacheStore(..) | Op::CachePut(..) | Op::CacheEvict(..) => found(value),
        Op::Echo(_) | Op::GuardedForget(..) => found(value),
        Op::Waiters(..) | Op::OnceDone(..) | Op::Offer(..) => found(value),
        Op::Leader(_) => RawLeader::read(value).map(|it| Response::Leader(Box::new(it))),
        Op::OnceAsk(..) => RunRecord::read(value).map(|it| Response::Record(Box::new(it))),
        Op::Plan(..) => Share::read(value).map(|it| Response::Share(Box::new(it))),
        Op::GuardedRun(..) | Op::GuardedResolve(..) => {
            Receipt::read(value).map(|receipt| Response::Guarded(Box::new(receipt)))
        }
    };
    response.ok_or_else(|| match value {
        Value::BulkString(text) => RequestError::from_text(&String::from_utf8_lossy(text)),
        _ => RequestError::malformed(),
    })
}

fn found(value: &Value) -> Option<Response> {
    match *value {
        Value::Int(found @ 0..=1) => Some(Response::Found(found == 1)),
        _ => None,
    }
}

fn acquired(value: &Value, kind: ClaimKind, wait: bool) -> Option<Response> {
    use Value::Int;

    match (value, value.as_sequence()) {
        (&Int(token @ 1..MAX_TOKEN), _) => Some(Response::Granted {
            token: token as u64,
        }),
        (_, Some(&[Int(token @ 1..MAX_TOKEN)])) if kind.turns() > 1 => {
            Some(Response::GrantedTurns {
                token: token as u64,
            })
        }
        (Int(0), _) if !wait => Some(Response::Busy),
        (Int(-1), _) if !wait => Some(Response::Undecided),
        (_, Some(&[Int(ticket @ 1..), Int(position @ 1..), Int(ms @ 1..)])) if wait => {
            Some(Response::Queued(QueueEntry {
                ticket: ticket as u64,
                position: u32::try_from(position).unwrap_or(u32::MAX),
                check_in: Duration::from_millis(ms as u64),
            }))
        }
        _ => None,
    }
}

fn vote(value: &Value) -> Option<Response> {
    use Value::{BulkString, Int};

    let [Int(server), BulkString(word), Int(number @ 0..MAX_TOKEN)] = value.as_sequence()? else {
        return None;
    };
    let vote = match (&word[..], *number as u64) {
        (b"granted", token @ 1..) => Vote::Granted { token },
        (b"busy", holder) => Vote::Busy { holder },
        (b"young", seconds_left) => Vote::Young { seconds_left },
        _ => return None,
    };
    Some(Response::Vote(*server as u64, vote))
}

/// Gives `Some(None)` for a miss.
fn entry(value: &Value, asked_clock: bool) -> Option<Option<CacheEntry>> {
    match value {
        Value::Nil => Some(None),
        Value::BulkString(text) => Some(Some(CacheEntry::new(text, asked_clock.then_some(false)))),
        _ => fresh_entry(value).filter(|_| asked_clock).map(Some),
    }
}

fn fresh_entry(value: &Value) -> Option<CacheEntry> {
    match value.as_sequence()? {
        [Value::BulkString(text)] => Some(CacheEntry::new(text, Some(true))),
        _ => None,
    }
}
