//! The format of a cache entry.

use std::sync::Arc;
use std::time::Duration;

use super::command::CommandWriter;
use super::keys::{FORMAT, Key};

const PRESENT: &[u8] = b"v:";
const ABSENT: &[u8] = b"n:";

/// Stands for replies that tend to be of one size: a cache's entries, or those of like commands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SizeClass(pub(super) u16);

impl SizeClass {
    /// An entry's key has the length of the cache's name just before that name.
    pub(crate) fn of(entry: &Key) -> Self {
        let (text, name) = (entry.text().as_bytes(), entry.name().as_bytes());
        let before = text[..text.len() - name.len()].iter().rev().skip(1);
        let digits = before.take_while(|byte| byte.is_ascii_digit());
        let length = digits.zip([1, 10, 100, 1000]);
        let length = length.map(|(digit, unit)| usize::from(digit - b'0') * unit);
        let cache = name.get(..length.sum()).unwrap_or(name);
        Self(crc16::State::<crc16::XMODEM>::calculate(cache))
    }
}

/// What to store for a key. With no time to be fresh, it removes what is there.
#[derive(Clone, Debug, Default)]
pub(crate) struct NewEntry {
    /// The encoded value, or `None` for a row that does not exist.
    pub(crate) value: Option<Arc<[u8]>>,
    pub(crate) fresh_for: Duration,
    pub(crate) stale_for: Duration,
}

/// An entry as the server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CacheEntry {
    text: Arc<[u8]>,
    /// What the server found, if it compared the entry with its clock.
    found_fresh: Option<bool>,
}

impl CacheEntry {
    pub(super) fn new(text: &[u8], found_fresh: Option<bool>) -> Self {
        Self {
            text: text.into(),
            found_fresh,
        }
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.text
    }

    pub(crate) fn size(&self) -> usize {
        self.text.len()
    }

    /// The size of its value, if it has one.
    pub(crate) fn value_size(&self) -> Option<usize> {
        self.value().ok().flatten().map(<[u8]>::len)
    }

    /// Its `fresh until` and its content, unless it is of an unknown format.
    fn parts(&self) -> Option<(&[u8], &[u8])> {
        let rest = self.text.strip_prefix(FORMAT.as_bytes())?;
        let colon = rest.iter().position(|&byte| byte == b':')?;
        Some((&rest[..colon], &rest[colon + 1..]))
    }

    /// `None` if only the server's clock can tell, and it has not been asked.
    pub(crate) fn is_fresh(&self) -> Option<bool> {
        let can_be_stale = self.parts().is_some_and(|(until, _)| until != b"0");
        self.found_fresh.or((!can_be_stale).then_some(true))
    }

    /// The encoded value, or `None` for a row that does not exist.
    pub(crate) fn value(&self) -> Result<Option<&[u8]>, &'static str> {
        let content = self.parts().map(|(_, content)| content);
        match content.and_then(|it| it.split_at_checked(2)) {
            Some((PRESENT, value)) => Ok(Some(value)),
            Some((ABSENT, [])) => Ok(None),
            _ => Err("its format is unknown"),
        }
    }
}

impl NewEntry {
    /// Adds its content and its two times.
    pub(super) fn encode(&self, command: &mut CommandWriter<'_>) {
        match &self.value {
            Some(value) => command.joined([PRESENT, value]),
            None => command.joined([ABSENT]),
        };
        let ms = |time: Duration| time.as_micros().div_ceil(1000) as u64;
        command.arg((ms(self.fresh_for), ms(self.stale_for)));
    }
}
