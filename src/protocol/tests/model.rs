//! What a server should do with one name: hand out permits, up to a limit, in order of arrival.
//!
//! The scripts are tested against this, and so is the engine. Times are in ms on the server's clock.

use std::time::Duration;

use crate::protocol::{ClaimKind, ClaimOp, Handoff, Id, Lock, Message, QueueEntry, Response};

/// The kinds that can use one name together.
pub(crate) const FAMILIES: &[&[ClaimKind]] = &[
    &[ClaimKind::Mutex],
    &[ClaimKind::Read, ClaimKind::Read, ClaimKind::Write],
    &[permits(1), permits(1), permits(2), permits(3)],
];

const fn permits(count: u32) -> ClaimKind {
    ClaimKind::Permits { count, limit: 3 }
}

/// How much of a lock a grant takes, and how much there is.
fn share(kind: ClaimKind) -> (u64, u64) {
    const READERS: u64 = 1 << 32;
    match kind {
        ClaimKind::Mutex => (1, 1),
        ClaimKind::Read => (1, READERS),
        ClaimKind::Write => (READERS, READERS),
        ClaimKind::Permits { count, limit } => (count.into(), limit.into()),
        _ => panic!("the model has no {kind:?}"),
    }
}

/// Whether grants of these kinds may be held at once.
pub(crate) fn fit(kinds: impl Iterator<Item = ClaimKind>) -> bool {
    let mut taken = 0;
    kinds.map(share).all(|(permits, limit)| {
        taken += permits;
        taken <= limit
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) client: usize,
    pub(crate) id: Id,
}

/// A grant, or a place in the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) owner: Owner,
    pub(crate) kind: ClaimKind,
    /// The token or the ticket.
    pub(crate) number: u64,
    pub(crate) expiry: u64,
    waiting_lease: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Model {
    pub(crate) holders: Vec<Entry>,
    /// A dead waiter keeps its place until a dead one is found at the front.
    pub(crate) waiters: Vec<Entry>,
    /// Messages that have been published, and the client that each is for.
    pub(crate) outbox: Vec<(usize, Message)>,
    drawn: u64,
}

impl Model {
    pub(crate) fn serve(&mut self, now: u64, owner: Owner, lock: &Lock, step: ClaimOp) -> Response {
        self.holders.retain(|holder| holder.expiry > now);
        let expiry = now + lock.ttl.as_millis() as u64;
        match step {
            ClaimOp::Acquire { wait } => {
                let asker = Entry {
                    owner,
                    kind: lock.kind,
                    number: 0,
                    expiry,
                    waiting_lease: lock.waiting_lease().as_millis() as u64,
                };
                self.acquire(now, asker, wait)
            }
            ClaimOp::Renew { token } => self.renew(owner, token, expiry),
            ClaimOp::Linger { token, ms } => {
                let reply = self.renew(owner, token, now + u64::from(ms));
                if reply == Response::Found(true) && self.first(now).is_some() {
                    self.alert();
                }
                reply
            }
            ClaimOp::Release { token } => Response::Found(self.release(now, owner, token)),
        }
    }

    fn acquire(&mut self, now: u64, asker: Entry, wait: bool) -> Response {
        let moved = self.hand_off(now, asker.owner);
        let is_new = self.grant_of(asker.owner).is_none();
        if is_new && self.waiters.is_empty() && self.fits(asker) {
            let number = self.draw();
            self.holders.push(Entry { number, ..asker });
        }
        let token = self.grant_of(asker.owner).map(|grant| {
            grant.expiry = asker.expiry;
            grant.number
        });
        let ahead = self.waiters.first().filter(|w| w.owner != asker.owner);
        let ahead = ahead.map(|first| first.expiry);
        if moved && ahead.is_some() {
            self.alert();
        }
        match token {
            Some(token) => Response::Granted { token },
            None if !wait => Response::Busy,
            None => {
                let room_at = self.next_expiry().filter(|_| !self.fits(asker));
                let soonest = room_at.max(ahead).unwrap_or(now);
                let index = self.join(now, asker);
                Response::Queued(QueueEntry {
                    ticket: self.waiters[index].number,
                    position: index as u32 + 1,
                    check_in: Duration::from_millis(soonest - now + 1),
                })
            }
        }
    }

    fn renew(&mut self, owner: Owner, token: u64, expiry: u64) -> Response {
        let grant = self.grant_of(owner).filter(|grant| grant.number == token);
        Response::Found(grant.map(|grant| grant.expiry = expiry).is_some())
    }

    fn join(&mut self, now: u64, asker: Entry) -> usize {
        let known = self.waiters.iter().position(|w| w.owner == asker.owner);
        let index = known.unwrap_or_else(|| {
            let number = self.draw();
            self.waiters.push(Entry { number, ..asker });
            self.waiters.len() - 1
        });
        self.waiters[index].expiry = now + asker.waiting_lease;
        index
    }

    fn release(&mut self, now: u64, owner: Owner, token: Option<u64>) -> bool {
        let is_it = |h: &Entry| h.owner == owner && token.is_none_or(|token| token == h.number);
        let found = self.holders.iter().any(is_it);
        self.holders.retain(|holder| !is_it(holder));
        let mut was_first = false;
        if token.is_none() {
            was_first = self.first(now).is_some_and(|first| first.owner == owner);
            self.waiters.retain(|waiter| waiter.owner != owner);
        }
        if self.hand_off(now, owner) || was_first {
            self.alert();
        }
        found
    }

    /// Grants to waiters while the first one fits, and says whether any did.
    fn hand_off(&mut self, now: u64, asker: Owner) -> bool {
        let before = self.holders.len();
        while let Some(first) = self.first(now).filter(|&first| self.fits(first)) {
            let (ticket, token) = (first.number, self.draw());
            self.waiters.remove(0);
            self.holders.push(Entry {
                number: token,
                ..first
            });
            if first.owner != asker {
                self.tell(first.owner, Some(Handoff { ticket, token }));
            }
        }
        self.holders.len() > before
    }

    /// Wakes a waiter that has become first, if it would sleep through a holder's expiry.
    fn alert(&mut self) {
        if let Some(&first) = self.waiters.first()
            && Some(first.expiry - first.waiting_lease * 2 / 3) > self.next_expiry()
        {
            self.tell(first.owner, None);
        }
    }

    fn tell(&mut self, Owner { client, id }: Owner, handoff: Option<Handoff>) {
        self.outbox.push((client, Message { id, handoff }));
    }

    fn first(&mut self, now: u64) -> Option<Entry> {
        if self.waiters.first()?.expiry <= now {
            self.waiters.retain(|waiter| waiter.expiry > now);
        }
        self.waiters.first().copied()
    }

    fn fits(&self, entry: Entry) -> bool {
        fit(self.holders.iter().chain([&entry]).map(|e| e.kind))
    }

    fn next_expiry(&self) -> Option<u64> {
        self.holders.iter().map(|holder| holder.expiry).min()
    }

    fn grant_of(&mut self, owner: Owner) -> Option<&mut Entry> {
        self.holders.iter_mut().find(|h| h.owner == owner)
    }

    fn draw(&mut self) -> u64 {
        self.drawn += 1;
        self.drawn
    }
}
