//! The user's commands that run under a grant: their limits, their arguments and their replies.

use std::sync::Arc;
use std::time::Duration;

use redis::Value;

use super::cache::SizeClass;
use super::command::CommandWriter;
use super::error::RequestError;
use super::keys::{Id, Key, slot_of};
use super::kind::Lock;
use crate::error::{Error, ErrorKind};
use crate::reply::Reply;

const MAX_COMMANDS: usize = 1000;
/// Lua cannot pass many more to one command.
const MAX_ARGUMENTS: usize = 7000;
const MAX_BYTES: usize = 4 << 20;
/// They take no key, and would remove the lock or lose the receipt.
const OF_DATABASES: [&str; 4] = ["FLUSHALL", "FLUSHDB", "SELECT", "SWAPDB"];

#[derive(Clone, Debug)]
struct UserCommand {
    name: Vec<u8>,
    key: Vec<u8>,
    arguments: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GuardedCommands {
    commands: Vec<UserCommand>,
    arguments: usize,
    bytes: usize,
}

/// The grant that commands run under.
#[derive(Clone, Debug)]
pub(crate) struct HeldGrant {
    pub(crate) lock: Lock,
    pub(crate) claim: Id,
    pub(crate) token: u64,
}

/// One try at a call's commands. It is sent once, and has a receipt of its own.
#[derive(Clone, Debug)]
pub(crate) struct GuardedTry {
    pub(crate) commands: Arc<GuardedCommands>,
    pub(crate) number: u32,
    /// How long the server keeps the receipt, with the replies.
    pub(crate) keep: Duration,
}

/// What became of a try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Receipt {
    /// The replies of the commands that succeeded, and the complaint of the one that did not. That is
    /// empty if the replies had become too large to go on.
    Ran(Vec<Reply>, Option<String>),
    /// It ran, but its replies were too large to keep.
    RanUnrecorded,
    /// It did not run, and now never will.
    Void,
    /// It will not run from now on. If it has, the server has evicted its receipt.
    MaybeEvicted,
    /// It did not run, because the grant is gone.
    Refused,
}

impl GuardedCommands {
    pub(crate) fn push(
        &mut self,
        name: &[u8],
        key: &[u8],
        arguments: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) {
        let arguments = arguments.into_iter().take(MAX_ARGUMENTS + 1);
        let arguments = Vec::from_iter(arguments.map(|it| it.as_ref().to_vec()));
        self.arguments += arguments.len();
        self.bytes += name.len() + key.len() + arguments.iter().map(Vec::len).sum::<usize>();
        self.commands.push(UserCommand {
            name: name.to_vec(),
            key: key.to_vec(),
            arguments,
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.commands.len()
    }

    /// About how many bytes they put on the network.
    pub(super) fn size(&self) -> usize {
        self.bytes + 8 * self.arguments + 24 * self.len()
    }

    /// The same for all calls of the same commands, whatever their keys.
    pub(super) fn size_class(&self) -> SizeClass {
        let mut sum = crc16::State::<crc16::XMODEM>::new();
        self.commands.iter().for_each(|it| sum.update(&it.name));
        SizeClass(sum.get())
    }

    pub(crate) fn check(&self, lock: &Key) -> Result<(), Error> {
        for (is_over, limit) in [
            (self.len() > MAX_COMMANDS, "1,000 commands"),
            (self.arguments > MAX_ARGUMENTS, "7,000 arguments"),
            (self.bytes > MAX_BYTES, "4 MiB"),
        ] {
            if is_over {
                let cause = format!("the guarded commands are over the limit of {limit}");
                return Err(Error::invalid(cause, "split them over several calls"));
            }
        }
        let is_used = |name: &&str| {
            (self.commands.iter()).any(|it| it.name.eq_ignore_ascii_case(name.as_bytes()))
        };
        if let Some(name) = OF_DATABASES.into_iter().find(is_used) {
            let remedy = "use commands that take a key first";
            return Err(Error::invalid(format!("{name} cannot be guarded"), remedy));
        }
        match self.keys().find(|key| lock.is_own_or_reserved(key)) {
            None => Ok(()),
            Some(key) => Err(Error::invalid(
                format!(
                    "the key {} belongs to the lock, or to leasehold",
                    quote(key)
                ),
                "give the lock and the data different names",
            )),
        }
    }

    /// Why a server that keeps slots apart has refused them, if a key is the reason.
    pub(super) fn misplaced_key(&self, lock: &Key) -> Option<Error> {
        let key = self.keys().find(|key| slot_of(key) != lock.slot())?;
        let (key, tag) = (quote(key), lock.hash_tag());
        let cause = format!("the key {key} is not in the lock's slot, whose hash tag is {{{tag}}}");
        Some(Error::invalid(cause, "start the key with that hash tag"))
    }

    /// The error for the `complaint` of the command that came after those with these `replies`.
    pub(crate) fn failure(&self, replies: Vec<Reply>, complaint: &str) -> Error {
        let (index, count) = (replies.len(), self.len());
        let name = self.commands.get(index).map(|it| quote(&it.name));
        let earlier = match index {
            0 => "nothing ran before it".to_owned(),
            _ => format!("the {index} before it ran, and stand"),
        };
        let said = RequestError::from_text(complaint).error;
        let said = match complaint {
            "" => "it was not run, since the replies so far are over the limit of 4 MiB",
            _ => said.cause_text(),
        };
        let cause = format!(
            "guarded command {} of {count}, {}, failed ({earlier}): {}",
            index + 1,
            name.unwrap_or_default(),
            said
        );
        let remedy = "mend that command, and do not repeat the earlier ones";
        Error::new(ErrorKind::CommandFailed, cause, remedy).after(replies)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.commands.iter().map(|command| &command.key[..])
    }

    pub(super) fn encode_arguments(&self, out: &mut CommandWriter<'_>) {
        for command in &self.commands {
            out.joined([&command.name]);
            out.arg(command.arguments.len());
            command.arguments.iter().for_each(|it| _ = out.joined([it]));
        }
    }
}

impl Receipt {
    pub(super) fn read(value: &Value) -> Option<Self> {
        use Value::{Array, BulkString};

        let Array(parts) = value else { return None };
        let (BulkString(word), rest) = parts.split_first()? else {
            return None;
        };
        let replies = |values: &[Value]| values.iter().map(exact_reply).collect::<Option<_>>();
        Some(match (&word[..], rest) {
            (b"ran", [Array(values)]) => Self::Ran(replies(values)?, None),
            (b"ran", [Array(values), BulkString(complaint)]) => {
                let complaint = String::from_utf8_lossy(complaint).into_owned();
                Self::Ran(replies(values)?, Some(complaint))
            }
            (b"ran", []) => Self::RanUnrecorded,
            (b"void", []) => Self::Void,
            (b"evicts", []) => Self::MaybeEvicted,
            (b"refused", []) => Self::Refused,
            _ => return None,
        })
    }

    /// A failed command is the more urgent news, so it is told whatever the replicas have.
    pub(super) fn has_succeeded(&self) -> bool {
        matches!(self, Self::Ran(_, None) | Self::RanUnrecorded)
    }

    /// About how many bytes its replies have.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Ran(replies, _) => size_of_all(replies),
            _ => 0,
        }
    }
}

fn size_of_all(replies: &[Reply]) -> usize {
    let size = |reply: &Reply| match reply {
        Reply::Nil | Reply::Integer(_) => 8,
        Reply::Bytes(bytes) => 8 + bytes.len(),
        Reply::Array(items) => 8 + size_of_all(items),
    };
    replies.iter().map(size).sum()
}

/// A counter that Lua would have rounded comes as a status: a colon and its digits.
fn exact_reply(value: &Value) -> Option<Reply> {
    let digits = match value {
        Value::SimpleString(status) => status.strip_prefix(':'),
        _ => None,
    };
    let counter = digits.and_then(|it| it.parse().ok());
    counter.map(Reply::Integer).or_else(|| reply(value))
}

fn reply(value: &Value) -> Option<Reply> {
    Some(match value {
        Value::Nil => Reply::Nil,
        &Value::Int(number) => Reply::Integer(number),
        Value::BulkString(bytes) => Reply::Bytes(bytes.clone()),
        Value::SimpleString(status) => Reply::Bytes(status.clone().into()),
        Value::Okay => Reply::Bytes("OK".into()),
        Value::ServerError(error) => Reply::Bytes(error.to_string().into()),
        Value::Array(values) => Reply::Array(values.iter().map(reply).collect::<Option<_>>()?),
        _ => return None,
    })
}

fn quote(bytes: &[u8]) -> String {
    format!(
        "{:?}",
        String::from_utf8_lossy(&bytes[..bytes.len().min(80)])
    )
}
