//! Requests that need the same rights as the scripts do, and change nothing.

use redis::Cmd;

use super::keys::Keyspace;
use super::script::{Script, script};

static PROBE: &Script = script!("inspect_probe");

/// Every command that a script cannot do without. `KEY` stands for one that does not exist.
const NEEDED: &[&str] = &[
    "DEL KEY",
    "EXISTS KEY",
    "GET KEY",
    "GETRANGE KEY 0 0",
    "HEXISTS KEY field",
    "HRANDFIELD KEY",
    // A field with no value is refused, but only after the rights have been checked.
    "HSET KEY field value field",
    "MGET KEY",
    "PEXPIRE KEY 1",
    "PEXPIREAT KEY 1",
    "PEXPIRETIME KEY",
    "PTTL KEY",
    WRITE,
    "TIME",
    "TYPE KEY",
    "ZADD KEY XX 0 member",
    "ZCOUNT KEY 0 0",
    "ZMSCORE KEY member",
    "ZRANGE KEY 0 0",
    "ZRANGEBYSCORE KEY 0 0",
    "ZREM KEY member",
    "ZSCORE KEY member",
];

/// Either of these will do.
pub(super) const CLOCKS: [&str; 2] = ["TIME", "PEXPIRETIME"];
/// Only Redisson's locks need these.
pub(super) const FOR_REDISSON: [&str; 2] = ["HEXISTS", "HSET"];
/// The options that older servers lack, each with its name and a call of it.
pub(super) const OPTIONS: [(&str, &str); 2] = [
    ("SET with PXAT", "SET KEY value XX PXAT 1"),
    ("ZRANGE with BYSCORE", "ZRANGE KEY 0 0 BYSCORE"),
];

pub(super) fn needed_names() -> impl Iterator<Item = &'static str> {
    NEEDED.iter().map(|line| name(line))
}

/// Refused wherever a grant would be: out of memory, on a replica, or after a failed save.
const WRITE: &str = "SET KEY value XX";

/// The probes for one server.
pub(crate) struct Probes {
    key: String,
    /// A cluster's replica would redirect a script that declares a key.
    declares_key: bool,
    pub(crate) channel: String,
}

impl Probes {
    /// `slot` is one that the server owns, if it is a primary. Nobody else may have the `id`.
    pub(crate) fn new(keyspace: &Keyspace, slot: Option<u16>, id: uuid::Uuid) -> Self {
        let id = id.simple().to_string();
        Self {
            key: keyspace.scratch(slot.unwrap_or_default(), &id),
            declares_key: slot.is_some(),
            channel: [keyspace.inboxes(), &id].concat(),
        }
    }

    /// `EVAL` of a script that does nothing. A proxy routes it by its key.
    pub(crate) fn script(&self) -> Cmd {
        self.call(self.declares_key, [])
    }

    /// The same by its hash.
    pub(crate) fn cached_script(&self) -> Cmd {
        let mut command = redis::cmd("EVALSHA");
        command.arg(PROBE.hash()).arg(u8::from(self.declares_key));
        command.arg(self.declares_key.then_some(&self.key));
        command
    }

    /// The same with a key.
    pub(crate) fn keys(&self) -> Cmd {
        self.call(true, [])
    }

    /// Scripts whose keys are spread over the slots, of which a cluster's node owns only some.
    pub(crate) fn in_many_slots(keyspace: &Keyspace) -> impl Iterator<Item = Cmd> {
        (0..16_384).step_by(128).map(|slot| {
            let key = keyspace.scratch(slot, "slots");
            redis::cmd("EVAL").arg(("return 1", 1, key)).clone()
        })
    }

    pub(crate) fn write(&self) -> Cmd {
        self.in_script(WRITE)
    }

    pub(crate) fn publish(&self) -> Cmd {
        self.call(self.declares_key, ["PUBLISH", &self.channel, "probe"])
    }

    /// Each command's name, with its probe.
    pub(crate) fn commands(&self) -> impl Iterator<Item = (&'static str, Cmd)> {
        NEEDED.iter().map(|line| (name(line), self.in_script(line)))
    }

    fn in_script(&self, line: &str) -> Cmd {
        let words = line.split(' ');
        let words = words.map(|word| if word == "KEY" { &self.key } else { word });
        self.call(self.declares_key, words)
    }

    fn call<'a>(&self, with_key: bool, words: impl IntoIterator<Item = &'a str>) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(PROBE.source()).arg(u8::from(with_key));
        command.arg(with_key.then_some(&self.key));
        command.arg(Vec::from_iter(words));
        command
    }
}

fn name(line: &str) -> &str {
    line.split_once(' ').map_or(line, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_command_of_every_script_is_probed() {
        let mut used = BTreeSet::new();
        let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/src/protocol/lua");
        for file in std::fs::read_dir(scripts).unwrap() {
            let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
            let calls = source.split("call('").skip(1);
            used.extend(calls.map(|rest| rest.split('\'').next().unwrap().to_owned()));
        }
        // These have checks of their own, make a wake-up or a clean-up quicker, or a reply exact.
        for apart in ["HGET", "INFO", "PUBLISH", "PUBSUB", "SPUBLISH", "UNLINK"] {
            used.remove(apart);
        }
        let probed = NEEDED.iter().map(|line| name(line).to_owned());
        assert_eq!(used, probed.collect());
    }
}
