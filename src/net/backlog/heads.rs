//! Finds the newest request that would overtake none for its own key.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::protocol::{Key, Request, RequestTag};
use crate::time::Time;

#[derive(Default)]
pub(super) struct Heads {
    /// By the hash of the key. Two keys that collide merely keep their order too.
    lines: BTreeSet<(u64, RequestTag)>,
    /// The first of each line.
    heads: BTreeSet<RequestTag>,
}

impl Heads {
    pub(super) fn newest(&self) -> Option<RequestTag> {
        self.heads.last().copied()
    }

    pub(super) fn insert(&mut self, request: &Request) {
        let (line, tag) = (line_of(request), request.tag);
        let head = self.head_of(line);
        self.lines.insert((line, tag));
        if head.is_none_or(|head| tag < head) {
            head.inspect(|head| _ = self.heads.remove(head));
            self.heads.insert(tag);
        }
    }

    pub(super) fn remove(&mut self, request: &Request) {
        let line = line_of(request);
        self.lines.remove(&(line, request.tag));
        if self.heads.remove(&request.tag) {
            self.heads.extend(self.head_of(line));
        }
    }

    fn head_of(&self, line: u64) -> Option<RequestTag> {
        let (due, id) = (Time::ZERO, 0);
        let &(found, head) = self.lines.range((line, RequestTag { due, id })..).next()?;
        (found == line).then_some(head)
    }
}

fn line_of(request: &Request) -> u64 {
    FixedState::default().hash_one(request.op.key().map(Key::text))
}
