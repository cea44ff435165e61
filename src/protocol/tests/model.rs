//! What a server should do with one name: hand out permits, up to a limit, in order of arrival.
//!
//! The scripts are tested against this. Times are in ms on the server's clock.
//! It has no budget, so it describes lines that are short enough for one call.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::protocol::{ClaimKind, ClaimOp, Handoff, Id, Lock, Message, QueueEntry, Response};

pub(super) const LONGEST_LEASE: u64 = 10_000;
pub(super) const KEPT_TURN: u64 = 600;

/// The kinds that can use one name together.
pub(super) const FAMILIES: &[&[ClaimKind]] = &[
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
fn fit(kinds: impl Iterator<Item = ClaimKind>) -> bool {
    let mut taken = 0;
    kinds.map(share).all(|(permits, limit)| {
        taken += permits;
        taken <= limit
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    pub(super) client: usize,
    pub(super) id: Id,
}

/// A grant, or a place in the queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) owner: Owner,
    pub(super) kind: ClaimKind,
    /// The token or the ticket.
    pub(super) number: u64,
    pub(super) expiry: u64,
    ttl: u64,
    waiting_lease: u64,
    /// A waiter whose client listened when it last asked.
    pub(super) listened: bool,
    /// A waiter whose client had stopped listening when its turn came.
    pub(super) is_aside: bool,
    /// A grant that has been left to run out after more than its TTL. Only a linger finds it.
    pub(super) is_lasting: bool,
}

/// Longer times in place of the scripts' own, so that no test sees them run out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) longest_lease: u64,
    pub(super) kept_turn: u64,
}

#[derive(Debug, Default)]
pub(super) struct Model {
    pub(super) holders: Vec<Entry>,
    /// A dead waiter keeps its place until a dead one is found at the front, or one is set aside.
    pub(super) waiters: Vec<Entry>,
    /// Messages that have been published, and the client that each is for.
    pub(super) outbox: Vec<(usize, Message)>,
    /// The clients that the server can see listening.
    pub(super) listeners: BTreeSet<usize>,
    /// Until when the turn is kept for the waiters that are set aside.
    pub(super) kept_until: Option<u64>,
    /// The first waiter has not heard an alert, so the server may ask any others to check.
    pub(super) needs_stand_in: bool,
    pub(super) stretch: Option<Stretch>,
    /// Somebody has left the front during this request.
    moved: bool,
    drawn: u64,
}

impl Model {
    pub(super) fn serve(&mut self, now: u64, owner: Owner, lock: &Lock, step: ClaimOp) -> Response {
        self.holders.retain(|holder| holder.expiry > now);
        self.moved = false;
        let ttl = lock.ttl.as_millis() as u64;
        match step {
            ClaimOp::Acquire { wait } => {
                let asker = Entry {
                    owner,
                    kind: lock.kind,
                    number: 0,
                    expiry: now + ttl,
                    ttl,
                    waiting_lease: match self.stretch {
                        Some(stretch) => ttl.min(stretch.longest_lease),
                        None => lock.waiting_lease().as_millis() as u64,
                    },
                    listened: false,
                    is_aside: false,
                    is_lasting: false,
                };
                self.acquire(now, asker, wait)
            }
            ClaimOp::Renew { token } => {
                let grant = self.grant_of(owner).filter(|grant| grant.number == token);
                Response::Found(grant.map(|grant| grant.expiry = now + ttl).is_some())
            }
            ClaimOp::Linger { token, ms } => {
                Response::Found(self.linger(now, owner, token, ms.into()))
            }
            ClaimOp::Release { token } => Response::Found(self.release(now, owner, token)),
        }
    }

    fn acquire(&mut self, now: u64, asker: Entry, wait: bool) -> Response {
        self.first(now);
        if let Some(own) = self.waiters.iter_mut().find(|w| w.owner == asker.owner) {
            own.is_aside = false;
            self.tidy();
        }
        let first = self.hand_off(now, asker.owner);
        let is_new = self.grant_of(asker.owner).is_none();
        if is_new && first.is_none() && self.fits(asker) && self.kept_turn(now, None).is_none() {
            let number = self.draw();
            self.holders.push(Entry { number, ..asker });
        }
        let token = self.grant_of(asker.owner).map(|grant| {
            grant.expiry = asker.expiry;
            grant.number
        });
        // The shared kinds do this only if the counter shows a step of the clock.
        if let (None, ClaimKind::Mutex, [holder]) = (token, asker.kind, &mut self.holders[..])
            && !holder.is_lasting
        {
            holder.expiry = holder.expiry.min(now + holder.ttl);
        }
        let ahead = first.filter(|first| first.owner != asker.owner);
        if let Some(ahead) = ahead.filter(|_| self.moved) {
            self.alert(now, ahead);
        }
        match token {
            Some(token) => Response::Granted { token },
            None if !wait => Response::Busy,
            None => {
                let soonest = self.next_chance(now, asker, ahead);
                let index = self.join(now, asker);
                let in_line = self.waiters[..=index].iter().filter(|w| !w.is_aside);
                Response::Queued(QueueEntry {
                    ticket: self.waiters[index].number,
                    position: in_line.count() as u32,
                    check_in: Duration::from_millis(soonest - now + 1),
                })
            }
        }
    }

    /// The soonest that a waiter's turn could come with no message to say so.
    fn next_chance(&self, now: u64, asker: Entry, ahead: Option<Entry>) -> u64 {
        let room_at = self.next_expiry().filter(|_| !self.fits(asker));
        let before_renewal = (self.next_expiry()).filter(|&at| at < now + asker.waiting_lease / 3);
        let soonest = match ahead {
            Some(ahead) if self.is_absent(now, ahead) && before_renewal.is_some() => before_renewal,
            _ => room_at.max(ahead.map(|ahead| ahead.expiry)),
        };
        let chances = soonest.into_iter().chain(self.kept_turn(now, None));
        chances.min().unwrap_or(now)
    }

    fn linger(&mut self, now: u64, owner: Owner, token: u64, ms: u64) -> bool {
        let is_it = |holder: &&mut Entry| holder.owner == owner && holder.number == token;
        let Some(grant) = self.holders.iter_mut().find(is_it) else {
            return false;
        };
        grant.expiry = now + ms;
        if ms > grant.ttl {
            grant.is_lasting = true;
            (self.holders).retain(|h| !h.is_lasting || h.owner != owner || h.number == token);
        }
        if let Some(first) = self.first(now) {
            self.alert(now, first);
        }
        true
    }

    fn join(&mut self, now: u64, asker: Entry) -> usize {
        let known = self.waiters.iter().position(|w| w.owner == asker.owner);
        let index = known.unwrap_or_else(|| {
            let number = self.draw();
            self.waiters.push(Entry { number, ..asker });
            self.waiters.len() - 1
        });
        self.waiters[index].expiry = now + asker.waiting_lease;
        self.waiters[index].listened = self.listeners.contains(&asker.owner.client);
        index
    }

    fn release(&mut self, now: u64, owner: Owner, token: Option<u64>) -> bool {
        let is_it = |h: &Entry| {
            h.owner == owner && !h.is_lasting && token.is_none_or(|token| token == h.number)
        };
        let found = self.holders.iter().any(is_it);
        self.holders.retain(|holder| !is_it(holder));
        let mut was_first = false;
        if token.is_none() {
            was_first = self.first(now).is_some_and(|first| first.owner == owner);
            self.waiters.retain(|waiter| waiter.owner != owner);
            self.tidy();
        }
        match self.hand_off(now, owner) {
            Some(first) if self.moved || was_first => self.alert(now, first),
            None if found && !self.moved && self.kept_turn(now, None).is_none() => {
                self.waiters.clear();
                self.tidy();
            }
            _ => {}
        }
        found
    }

    /// Grants to waiters while the first one fits, and gives the first that is left.
    fn hand_off(&mut self, now: u64, asker: Owner) -> Option<Entry> {
        loop {
            let first = self.first(now)?;
            if !self.fits(first) {
                return Some(first);
            } else if first.owner != asker && self.is_absent(now, first) {
                self.set_aside(now, asker);
            } else if self.kept_turn(now, Some(first)).is_some() {
                return Some(first);
            } else {
                let (ticket, token) = (first.number, self.draw());
                self.waiters.retain(|waiter| waiter.owner != first.owner);
                self.holders.push(Entry {
                    number: token,
                    listened: false,
                    ..first
                });
                if first.owner != asker {
                    self.tell(
                        first.owner,
                        Some(Handoff {
                            ticket,
                            token,
                            has_turns: false,
                        }),
                    );
                }
            }
            self.moved = true;
        }
    }

    /// Passes the absent at the front. The turn is kept anew unless their client has just had it.
    fn set_aside(&mut self, now: u64, asker: Owner) {
        let last = self.waiters.iter().rfind(|waiter| waiter.is_aside);
        let mut client = last.map(|last| last.owner.client);
        for index in 0..self.waiters.len() {
            let waiter = self.waiters[index];
            if waiter.is_aside || waiter.expiry <= now {
                continue;
            } else if waiter.owner == asker || !self.fits(waiter) || !self.is_absent(now, waiter) {
                break;
            }
            self.waiters[index].is_aside = true;
            if client.replace(waiter.owner.client) != Some(waiter.owner.client) {
                self.kept_until = Some(now + self.turn_length());
            }
        }
        self.sweep(now);
    }

    /// Until when the turn is kept for somebody who came before this waiter, or before a newcomer.
    fn kept_turn(&self, now: u64, waiter: Option<Entry>) -> Option<u64> {
        let is_earlier = |it: &Entry| it.is_aside && waiter.is_none_or(|w| it.number < w.number);
        (self.kept_until).filter(|&until| until > now && self.waiters.iter().any(is_earlier))
    }

    fn turn_length(&self) -> u64 {
        self.stretch.map_or(KEPT_TURN, |it| it.kept_turn)
    }

    fn is_absent(&self, now: u64, waiter: Entry) -> bool {
        let outlasts_turn = waiter.expiry > now + self.turn_length();
        outlasts_turn && waiter.listened && !self.listeners.contains(&waiter.owner.client)
    }

    /// Wakes a waiter that has become first, if it would sleep through a holder's expiry or the
    /// end of a kept turn.
    fn alert(&mut self, now: u64, first: Entry) {
        let is_kept = self.kept_turn(now, Some(first)).is_some();
        if is_kept || Some(first.expiry - first.waiting_lease * 2 / 3) > self.next_expiry() {
            self.tell(first.owner, None);
            let has_heard = self.listeners.contains(&first.owner.client);
            self.needs_stand_in |= !has_heard && (is_kept || first.listened);
        }
    }

    fn tell(&mut self, Owner { client, id }: Owner, handoff: Option<Handoff>) {
        self.outbox.push((client, Message { id, handoff }));
    }

    /// The first living waiter that is not set aside, with no more than a whole lease left.
    fn first(&mut self, now: u64) -> Option<Entry> {
        let in_line = |waiters: &[Entry]| waiters.iter().position(|waiter| !waiter.is_aside);
        loop {
            let index = in_line(&self.waiters);
            let first = *self.waiters.get(index.unwrap_or(0))?;
            if first.expiry <= now {
                self.moved |= !first.is_aside;
                self.sweep(now);
            } else if first.is_aside || first.expiry <= now + first.waiting_lease {
                return index.map(|_| first);
            } else {
                let longest = self.stretch.map_or(LONGEST_LEASE, |it| it.longest_lease);
                for waiter in &mut self.waiters {
                    if waiter.owner == first.owner || waiter.expiry > now + longest {
                        waiter.expiry = now + waiter.waiting_lease;
                    }
                }
            }
        }
    }

    fn sweep(&mut self, now: u64) {
        self.waiters.retain(|waiter| waiter.expiry > now);
        self.kept_until.take_if(|until| *until <= now);
        self.tidy();
    }

    fn tidy(&mut self) {
        let is_needed = self.waiters.iter().any(|waiter| waiter.is_aside);
        self.kept_until.take_if(|_| !is_needed);
    }

    fn fits(&self, entry: Entry) -> bool {
        fit(self.holders.iter().chain([&entry]).map(|e| e.kind))
    }

    fn next_expiry(&self) -> Option<u64> {
        self.holders.iter().map(|holder| holder.expiry).min()
    }

    fn grant_of(&mut self, owner: Owner) -> Option<&mut Entry> {
        (self.holders.iter_mut()).find(|h| h.owner == owner && !h.is_lasting)
    }

    fn draw(&mut self) -> u64 {
        self.drawn += 1;
        self.drawn
    }
}
