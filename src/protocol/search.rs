//! Telling leasehold's locks from the other keys that a `SCAN` finds.

use redis::{Cmd, Value};

use super::keys::{FORMAT, Keyspace};
use super::kind::LOCK_QUEUES;
use super::redisson::is_our_field;

/// The tags of helper keys have at most this many digits.
const TAG_DIGITS: usize = 6;

/// The keys of the locks whose names match a pattern.
pub(crate) struct Search<'a> {
    pub(crate) keyspace: &'a Keyspace,
    pub(crate) pattern: &'a str,
}

impl Search<'_> {
    pub(crate) fn locks(&self) -> String {
        self.literal_prefix() + self.pattern
    }

    /// Matches both kinds of queue. It may match too much for a name that has `}:` in it, where the
    /// wildcard for the tag can run on into the name.
    pub(crate) fn queues(&self) -> String {
        let (prefix, pattern) = (self.literal_prefix(), self.pattern);
        format!("{prefix}leasehold:*queue:{{*}}:{pattern}")
    }

    /// Together these match exactly.
    pub(crate) fn queues_exactly(&self) -> Vec<String> {
        let (prefix, pattern) = (self.literal_prefix(), self.pattern);
        let tags = (1..=TAG_DIGITS).map(|digits| "[0-9]".repeat(digits));
        tags.map(|tag| format!("{prefix}leasehold:*queue:{{{tag}}}:{pattern}"))
            .collect()
    }

    /// The name that the key would be the lock of.
    pub(crate) fn name_of_lock(&self, key: &[u8]) -> Option<String> {
        let name = self.without_prefix(key)?;
        let is_valid = self.keyspace.key(name).check().is_ok();
        is_valid.then(|| name.to_owned())
    }

    pub(crate) fn name_of_queue(&self, key: &[u8]) -> Option<String> {
        let (_, name) = self.without_prefix(key)?.split_once("}:")?;
        let lock = self.keyspace.key(name);
        let queues = LOCK_QUEUES.map(|role| self.keyspace.helper(role, &lock));
        let is_its = queues.iter().any(|it| it.to_string().as_bytes() == key);
        (is_its && lock.check().is_ok()).then(|| name.to_owned())
    }

    fn without_prefix<'k>(&self, key: &'k [u8]) -> Option<&'k str> {
        let key = str::from_utf8(key).ok()?;
        key.strip_prefix(self.keyspace.prefix())
    }

    fn literal_prefix(&self) -> String {
        let chars = self.keyspace.prefix().chars();
        let escaped = chars.flat_map(|c| [c.is_ascii_punctuation().then_some('\\'), Some(c)]);
        escaped.flatten().collect()
    }
}

/// Reads just enough of a key of this `TYPE` for [`is_ours`].
pub(crate) fn peek(key: &[u8], kind: &Value) -> Option<Cmd> {
    let Value::SimpleString(kind) = kind else {
        return None;
    };
    let (command, arguments): (_, &[&str]) = match kind.as_str() {
        "string" => ("GETRANGE", &["0", "11"]),
        "zset" => ("ZRANGEBYSCORE", &["-4294967297", "0", "LIMIT", "0", "1"]),
        "hash" => ("HRANDFIELD", &[]),
        _ => return None,
    };
    let mut command = redis::cmd(command);
    command.arg(key).arg(arguments);
    Some(command)
}

/// Whether it looks like a mutex, the header of a shared lock, or our field in a hash.
pub(crate) fn is_ours(peeked: &Value) -> bool {
    match peeked {
        Value::Array(members) => members.iter().any(is_ours),
        Value::BulkString(text) => text.starts_with(FORMAT.as_bytes()) || is_our_field(text),
        _ => false,
    }
}
