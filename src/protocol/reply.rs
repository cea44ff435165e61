//! What a server says: replies to requests, and messages to the inbox.

use std::time::Duration;

use redis::Value;

use super::{CacheEntry, ClaimKind, ClaimOp, Id, RequestError, Vote};

/// Tokens and tickets stay below this, so that Lua, JSON and `BIGINT` all hold them exactly.
pub(super) const MAX_TOKEN: i64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Response {
    Pong,
    Granted {
        token: u64,
    },
    Busy,
    Queued(QueueEntry),
    /// To a renewal or release: whether the grant was still there.
    Found(bool),
    RawStatus(Box<super::RawStatus>),
    /// To a read of the cache, or to a claim on a load that is not needed.
    Entry(Option<CacheEntry>),
    /// From one server of a quorum. `server` tells its process from any other.
    Vote {
        server: u64,
        vote: Vote,
    },
}

/// A waiter's entry in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueEntry {
    /// New for each entry into the queue.
    pub(crate) ticket: u64,
    /// 1 for the first in line.
    pub(crate) position: u32,
    /// The soonest that the waiter's turn could come with no message to say so.
    pub(crate) check_in: Duration,
}

impl QueueEntry {
    /// How soon to ask again if no message can arrive. Those further back ask less often.
    pub(crate) fn poll_in(&self) -> Duration {
        self.check_in.min(Duration::from_millis(25) * self.position)
    }
}

impl Response {
    /// Reads one claim's element of a script's reply.
    pub(super) fn decode(
        kind: ClaimKind,
        step: ClaimOp,
        value: &Value,
    ) -> Result<Self, RequestError> {
        use Value::{Array, Int};

        let ClaimOp::Acquire { wait } = step else {
            return Self::found(value);
        };
        match value {
            &Int(token @ 1..MAX_TOKEN) => Ok(Self::Granted {
                token: token as u64,
            }),
            Int(0) if !wait => Ok(Self::Busy),
            Array(place) => match place[..] {
                [Int(ticket @ 1..), Int(position @ 1..), Int(ms @ 1..)] if wait => {
                    Ok(Self::Queued(QueueEntry {
                        ticket: ticket as u64,
                        position: u32::try_from(position).unwrap_or(u32::MAX),
                        check_in: Duration::from_millis(ms as u64),
                    }))
                }
                _ if kind == ClaimKind::Load => Self::fresh_entry(value),
                _ => Err(RequestError::malformed()),
            },
            _ => Err(complaint(value)),
        }
    }

    pub(super) fn found(value: &Value) -> Result<Self, RequestError> {
        match value {
            &Value::Int(found @ 0..=1) => Ok(Self::Found(found == 1)),
            _ => Err(complaint(value)),
        }
    }

    pub(super) fn fresh_entry(value: &Value) -> Result<Self, RequestError> {
        match value.as_sequence() {
            Some([Value::BulkString(text)]) => {
                Ok(Self::Entry(Some(CacheEntry::new(text, Some(true)))))
            }
            _ => Err(RequestError::malformed()),
        }
    }
}

/// A script replies with text where one claim of its batch has failed.
pub(super) fn complaint(value: &Value) -> RequestError {
    match value {
        Value::BulkString(text) => RequestError::from_text(&String::from_utf8_lossy(text)),
        _ => RequestError::malformed(),
    }
}

/// A grant made to a waiter by someone else's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handoff {
    pub(crate) ticket: u64,
    pub(crate) token: u64,
}

/// A hint to one claim. Any message may be lost or late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) id: Id,
    /// With none, the claim should ask the server how it stands.
    pub(crate) handoff: Option<Handoff>,
}

impl Message {
    pub(crate) fn decode(payload: &[u8]) -> Option<Self> {
        let (verb, numbers) = str::from_utf8(payload).ok()?.split_once(' ')?;
        let mut numbers = numbers.split(' ').map(|word| word.parse::<u64>().ok());
        let id = numbers.next()??;
        let handoff = match verb {
            "grant" => Some(Handoff {
                ticket: numbers.next()??,
                token: numbers.next()?.filter(|&token| token < MAX_TOKEN as u64)?,
            }),
            "check" => None,
            _ => return None,
        };
        Some(Self { id, handoff })
    }
}
