//! What a script publishes to a client's inbox.

use super::keys::{Id, MAX_TOKEN};

/// A grant made to a waiter by someone else's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handoff {
    pub(crate) ticket: u64,
    pub(crate) token: u64,
    /// The tokens of its later local turns are reserved too. The first release reserves none.
    pub(crate) has_turns: bool,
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
        let has_turns = numbers.split(' ').nth(3) == Some("turns");
        let mut numbers = numbers.split(' ').map(|word| word.parse::<u64>().ok());
        let id = numbers.next()??;
        let handoff = match verb {
            "grant" => Some(Handoff {
                ticket: numbers.next()??,
                token: numbers.next()?.filter(|&token| token < MAX_TOKEN as u64)?,
                has_turns,
            }),
            "check" => None,
            _ => return None,
        };
        Some(Self { id, handoff })
    }
}
