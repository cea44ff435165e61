//! The names of keys and channels.

use std::sync::{Arc, LazyLock};

use uuid::Uuid;

use super::command::{Arguments, CommandWriter};
use crate::error::Error;

/// Numbers a client's claims and queries. With the client's UUID it makes an owner.
pub(crate) type Id = u64;

/// What every value of this format version starts with.
pub(super) const FORMAT: &str = "leasehold:1:";
/// Tokens and tickets stay below this, so that Lua, JSON and `BIGINT` all hold them exactly.
pub(crate) const MAX_TOKEN: i64 = 1 << 53;
/// What every helper key and channel starts with, after the user's prefix.
const RESERVED: &str = "leasehold:";
const CACHE: &str = "cache:";
pub(crate) const MAX_NAME_BYTES: usize = 1024;
/// Every request carries the label.
const MAX_LABEL_BYTES: usize = 128;
const SLOTS: usize = 16384;

/// A lock's key: the client's prefix, then the user's name.
#[derive(Clone, Debug)]
pub(crate) struct Key {
    text: Arc<str>,
    /// What a candidate publishes while it holds the key.
    value: Option<Arc<String>>,
    name_at: u32,
    slot: u16,
}

impl Key {
    pub(crate) fn text(&self) -> &Arc<str> {
        &self.text
    }

    pub(crate) fn name(&self) -> &str {
        &self.text[self.name_at as usize..]
    }

    /// What comes before the name.
    pub(crate) fn prefix(&self) -> &str {
        &self.text[..self.name_at as usize]
    }

    pub(crate) fn set_value(&mut self, value: &str) {
        self.value = Some(Arc::new(value.to_owned()));
    }

    pub(super) fn value(&self) -> &str {
        self.value.as_deref().map_or("", String::as_str)
    }

    pub(crate) fn slot(&self) -> u16 {
        self.slot
    }

    /// What to put in braces to give another key this one's slot.
    pub(super) fn hash_tag(&self) -> String {
        match std::str::from_utf8(hashed_part(self.text.as_bytes())) {
            Ok(part) if !part.contains('}') => part.to_owned(),
            _ => tag_of(self.slot).to_string(),
        }
    }

    /// Whether `key` is this one, or one of the helper keys under its prefix.
    pub(super) fn is_own_or_reserved(&self, key: &[u8]) -> bool {
        let name = key.strip_prefix(self.prefix().as_bytes());
        name.is_some_and(|it| it == self.name().as_bytes() || it.starts_with(RESERVED.as_bytes()))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let name = self.name();
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            let start: String = name.chars().take(40).collect();
            let cause = format!("the name is {} bytes long", name.len());
            return Err(Error::invalid(cause, "use a name of 1 to 1,024 bytes").about(&start));
        }
        if name.starts_with(RESERVED) {
            let cause = "names that start with `leasehold:` are reserved";
            return Err(Error::invalid(cause, "use another name").about(name));
        }
        Ok(())
    }
}

impl Arguments for Key {
    fn write(&self, out: &mut CommandWriter<'_>) {
        self.text.write(out);
    }
}

/// One client's part of the keyspace, and the identity that it signs its claims with.
#[derive(Debug)]
pub(crate) struct Keyspace {
    prefix: String,
    inboxes: String,
    /// A UUID. With a claim's number it makes an owner.
    pub(crate) client: String,
    /// `pid:host:label`, for whoever looks at a held lock.
    pub(super) process: String,
}

impl Keyspace {
    /// `client` must be new for each client. The rest describes it to whoever looks at its locks.
    pub(crate) fn new(
        prefix: &str,
        client: Uuid,
        (pid, host, label): (u32, &str, &str),
    ) -> Result<Self, Error> {
        if prefix.contains(['{', '}']) {
            let cause =
                format!("the prefix {prefix:?} has a brace, which Redis reads as a hash tag");
            return Err(Error::invalid(cause, "use a prefix without braces"));
        }
        if label.len() > MAX_LABEL_BYTES {
            let cause = format!("the label is {} bytes long", label.len());
            return Err(Error::invalid(cause, "use a label of at most 128 bytes"));
        }
        // Builds the table now, and not inside the first claim's deadline.
        tag_of(0);
        Ok(Self {
            prefix: prefix.to_owned(),
            inboxes: [prefix, RESERVED, "inbox:"].concat(),
            client: client.simple().to_string(),
            process: format!("{pid}:{}:{label}", host.replace(':', "-")),
        })
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// `client:pid:host:label`, as in the owners of its locks.
    pub(crate) fn describe(&self) -> String {
        format!("{}:{}", self.client, self.process)
    }

    pub(crate) fn key(&self, name: &str) -> Key {
        let text: Arc<str> = [&self.prefix, name].concat().into();
        Key {
            value: None,
            name_at: self.prefix.len() as u32,
            slot: slot_of(&*text),
            text,
        }
    }

    /// The channel on which this client hears of its grants.
    pub(crate) fn inbox(&self) -> String {
        [self.inboxes(), &self.client].concat()
    }

    /// The channel on which `mutex.lua` says that an election has a new leader, or none.
    pub(crate) fn leader_channel(&self, key: &Key) -> String {
        [self.inboxes(), "leader:", &key.text].concat()
    }

    /// What any client's id is appended to, to make its inbox.
    pub(super) fn inboxes(&self) -> &str {
        &self.inboxes
    }

    /// The fencing counter of one slot, or of a whole server. The latter doubles as the counter of
    /// the slot that it falls in, so no name can ever draw on two counters of one server.
    pub(super) fn counter(&self, slot: Option<u16>) -> String {
        let tag = slot.map_or(0, tag_of);
        [
            &self.prefix,
            RESERVED,
            "fence:{",
            itoa::Buffer::new().format(tag),
            "}",
        ]
        .concat()
    }

    /// A key in this slot that is never written.
    pub(super) fn scratch(&self, slot: u16, id: &str) -> String {
        format!("{}{RESERVED}probe:{{{}}}:{id}", self.prefix, tag_of(slot))
    }

    /// The key of a cache's entry. The length keeps `a:b` and `c` apart from `a` and `b:c`.
    #[cfg(feature = "cache")]
    pub(crate) fn entry(&self, cache: &str, key: &str) -> Key {
        let mut length = itoa::Buffer::new();
        let length = length.format(cache.len());
        let text = [&self.prefix, RESERVED, CACHE, length, ":", cache, ":", key].concat();
        Key {
            value: None,
            name_at: (text.len() - key.len() - cache.len() - 1) as u32,
            slot: slot_of(&text),
            text: text.into(),
        }
    }

    /// What says that this client's write `id` of a key has been done.
    pub(super) fn receipt(&self, key: &Key, id: Id) -> String {
        let name = &format!("{}:{id}", self.client);
        let helper = self.helper("receipt", key);
        HelperKey { name, ..helper }.to_string()
    }

    /// The key that plays a `role`, such as `queue`, for a lock or a cache entry.
    pub(super) fn helper<'a>(&'a self, role: &'static str, key: &'a Key) -> HelperKey<'a> {
        let name = &key.text[self.prefix.len()..];
        let entry = (name.strip_prefix(RESERVED)).and_then(|rest| rest.strip_prefix(CACHE));
        HelperKey {
            prefix: &self.prefix,
            role,
            slot: key.slot,
            name: entry.unwrap_or(name),
        }
    }
}

/// A key that belongs to a lock or an entry, and shares its slot.
pub(super) struct HelperKey<'a> {
    prefix: &'a str,
    role: &'static str,
    slot: u16,
    name: &'a str,
}

impl HelperKey<'_> {
    #[inline(always)]
    fn parts<'a>(&'a self, digits: &'a mut itoa::Buffer) -> [&'a str; 7] {
        let tag = digits.format(tag_of(self.slot));
        [self.prefix, RESERVED, self.role, ":{", tag, "}:", self.name]
    }
}

impl std::fmt::Display for HelperKey<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.parts(&mut itoa::Buffer::new()).concat())
    }
}

impl Arguments for HelperKey<'_> {
    fn write(&self, out: &mut CommandWriter<'_>) {
        out.joined(self.parts(&mut itoa::Buffer::new()).map(str::as_bytes));
    }
}

pub(super) fn slot_of(key: impl AsRef<[u8]>) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hashed_part(key.as_ref())) % SLOTS as u16
}

/// What is between the first pair of braces, or the whole key if that is nothing.
fn hashed_part(key: &[u8]) -> &[u8] {
    let after = |brace, text: &[u8]| Some(text.iter().position(|&byte| byte == brace)? + 1);
    let rest = after(b'{', key).map(|at| &key[at..]);
    let tag = rest.and_then(|rest| Some(&rest[..after(b'}', rest)? - 1]));
    tag.filter(|tag| !tag.is_empty()).unwrap_or(key)
}

/// The smallest number whose decimal form hashes to `slot`. Wrapping the name in braces would not
/// do: a name may have braces of its own.
fn tag_of(slot: u16) -> u32 {
    // Every slot has a tag below this.
    const BOUND: u32 = 110_000;
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        // The first client waits for this, so it must be quick even unoptimised: each checksum
        // continues that of the number without its last digit.
        let empty = crc16::State::<crc16::XMODEM>::new();
        let (mut sums, mut tags) = (Vec::with_capacity(BOUND as usize), vec![BOUND; SLOTS]);
        for tag in 0..BOUND as usize {
            let mut sum = if tag < 10 { empty } else { sums[tag / 10] };
            sum.update(&[b'0' + (tag % 10) as u8]);
            sums.push(sum);
            let first = &mut tags[sum.get() as usize % SLOTS];
            *first = (*first).min(tag as u32);
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..SLOTS as u16 {
            assert_eq!(slot_of(tag_of(slot).to_string()), slot);
        }
    }

    #[test]
    fn helper_keys_share_the_slot_of_any_name() {
        let keyspace = crate::protocol::tests::keyspace("shop:");
        for name in ["a", "a{b}c", "{}x", "x}", "}", "{{y}}", "{", "é{ü}"] {
            let key = keyspace.key(name);
            assert_eq!(
                slot_of(keyspace.helper("queue", &key).to_string()),
                key.slot()
            );
            assert_eq!(slot_of(keyspace.counter(Some(key.slot()))), key.slot());
        }
    }

    #[test]
    fn key_names_are_those_of_format_1() {
        let keyspace = crate::protocol::tests::keyspace("shop:");
        let key = keyspace.key("{42}.stock");
        assert_eq!(&**key.text(), "shop:{42}.stock");
        assert_eq!(keyspace.counter(None), "shop:leasehold:fence:{0}");
        let queue = keyspace.helper("queue", &key).to_string();
        assert_eq!(queue, "shop:leasehold:queue:{42}:{42}.stock");
    }
}
