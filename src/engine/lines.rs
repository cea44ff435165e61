//! A client's own line for each key, which decides when a new claim may ask the server.
//!
//! 1. A claim waits for this client's earlier releases of its key. Retries reorder requests, so a
//!    `try_lock` could otherwise find in its way the very guard that its caller has just dropped.
//! 2. Only so many of a key's waiters are at the server. The rest send nothing, and are admitted in
//!    the order of their arrival. Until then, what the server says to those ahead goes for them too.
//! 3. A waiter that takes local turns stays back while another can pass it a grant or a place. That is
//!    so only if all the line's waiters are alike: one that is not would wait for all of them, and then
//!    join the back of the server's queue with little of its time left.
//! 4. No operation looks at more than the front of a line.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::error::Error;
use crate::protocol::{Id, Key, Lock};
use crate::time::Time;

/// How many of a client's waiters for one name are in the server's queue at a time.
pub(crate) const MAX_WAITERS: usize = 1024;

/// Where a claim stands in its key's line.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Place {
    /// Orders arrivals and the starts of releases.
    number: u64,
    stage: Stage,
    /// It is, or will be, one of the waiters at the server.
    waits: bool,
    /// It is held back until others have been served, and not just until a release has ended.
    is_beyond_limit: bool,
    takes_turns: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub(super) enum Stage {
    HeldBack,
    Asking,
    Releasing,
    /// It holds the lock, and may pass it to the first waiter.
    Lending,
    /// It holds the lock otherwise, or is done.
    #[default]
    Outside,
}

/// What a claim's step has shown of the server.
#[derive(Default)]
pub(super) struct Contact {
    pub(super) was_answered: bool,
    /// Since when it has been asking without getting anywhere.
    pub(super) stuck_since: Option<Time>,
    /// Why its release was refused.
    pub(super) refusal: Option<Error>,
}

/// How things stand at the front, for a waiter that may be held back for long.
#[derive(Clone, Copy)]
pub(super) struct Front {
    pub(super) stuck_since: Option<Time>,
    /// How many waiters are held back.
    pub(super) behind: usize,
    /// It is behind a holder or a waiter, and not just a release.
    pub(super) is_taken: bool,
}

/// The number of turns and the TTL, which the claims that share a grant or a place have in common.
type TurnTerms = (u32, Duration);

fn turn_terms(lock: &Lock) -> Option<TurnTerms> {
    (lock.kind.turns() > 1).then_some((lock.kind.turns(), lock.ttl))
}

#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Debug))]
struct HeldClaim {
    id: Id,
    place: Place,
    /// Set if it waits, and takes local turns.
    terms: Option<TurnTerms>,
}

/// The numbers of a line's releases. There is seldom more than one, which takes no allocation.
#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
struct Releases {
    first: Option<u64>,
    later: BTreeSet<u64>,
}

impl Releases {
    /// Each number is higher than the last.
    fn push(&mut self, number: u64) {
        match self.first {
            None => self.first = Some(number),
            Some(_) => _ = self.later.insert(number),
        }
    }

    fn remove(&mut self, number: u64) {
        match self.first == Some(number) {
            true => self.first = self.later.pop_first(),
            false => _ = self.later.remove(&number),
        }
    }

    fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
struct Line {
    releases: Releases,
    /// The claims that are held back: those that do not wait for the lock, and those that do.
    held_back: [BTreeMap<u64, HeldClaim>; 2],
    /// The waiters that the server has, or may have.
    at_server: usize,
    /// How many waiters take local turns on each of these terms, at the server or not.
    takers: BTreeMap<TurnTerms, usize>,
    /// The holders that may pass the lock on. There are two only if one has yet to learn of its loss.
    lenders: Vec<TurnTerms>,
    stuck_since: Option<Time>,
    /// A release was refused after the claims below this number had arrived.
    refusal: Option<(u64, Error)>,
    is_listed: bool,
}

#[cfg_attr(test, derive(Debug))]
pub(super) struct Lines {
    lines: HashMap<Arc<str>, Line>,
    /// The keys whose lines may have a claim to admit.
    listed: VecDeque<Arc<str>>,
    last_number: u64,
    limit: usize,
}

impl Place {
    pub(super) fn is_held_back(self) -> bool {
        self.stage == Stage::HeldBack
    }

    pub(super) fn is_asking(self) -> bool {
        matches!(self.stage, Stage::HeldBack | Stage::Asking)
    }

    /// One that takes turns may yet find itself behind a `try_lock` that has got the lock.
    fn follows_front(self) -> bool {
        self.is_beyond_limit || self.takes_turns
    }
}

impl Line {
    /// The first claim that need not be held back any more, and the error that it gets, if any.
    fn next(&self, limit: usize) -> Option<(Id, Option<&Error>)> {
        let first_release = self.releases.first.unwrap_or(u64::MAX);
        self.held_back.iter().find_map(|claims| {
            let (&number, &HeldClaim { id, place, terms }) = claims.first_key_value()?;
            if number < first_release {
                let has_room = !place.waits || self.at_server < limit && !self.keeps_back(terms);
                return has_room.then_some((id, None));
            }
            let (_, error) = self.refusal.as_ref().filter(|it| number < it.0)?;
            Some((id, Some(error)))
        })
    }

    /// Whether a waiter on these terms is to wait here for another's grant or place.
    fn keeps_back(&self, terms: Option<TurnTerms>) -> bool {
        terms.is_some_and(|terms| {
            let alike = self.takers.get(&terms).copied().unwrap_or(0);
            alike == self.at_server + self.held_back[1].len()
                && (self.at_server > 0 || self.lenders.contains(&terms))
        })
    }

    fn enter(&mut self, id: Id, place: Place, lock: &Lock) {
        let terms = turn_terms(lock).filter(|_| place.waits);
        if let Some(terms) = terms {
            *self.takers.entry(terms).or_default() += 1;
        }
        match place.stage {
            Stage::HeldBack => {
                let claim = HeldClaim { id, place, terms };
                self.held_back[usize::from(place.waits)].insert(place.number, claim);
            }
            Stage::Releasing => self.releases.push(place.number),
            Stage::Lending => self.lenders.extend(turn_terms(lock)),
            Stage::Asking | Stage::Outside => {}
        }
        self.at_server += usize::from(place.waits && !place.is_held_back());
    }

    fn leave(&mut self, place: Place, lock: &Lock) {
        if let Some(terms) = turn_terms(lock).filter(|_| place.waits) {
            match self.takers[&terms] {
                1 => self.takers.remove(&terms),
                count => self.takers.insert(terms, count - 1),
            };
        }
        match place.stage {
            Stage::HeldBack => _ = self.held_back[usize::from(place.waits)].remove(&place.number),
            Stage::Releasing => self.releases.remove(place.number),
            Stage::Lending => {
                let own = self
                    .lenders
                    .iter()
                    .position(|&it| Some(it) == turn_terms(lock));
                own.map(|index| self.lenders.swap_remove(index));
            }
            Stage::Asking | Stage::Outside => {}
        }
        self.at_server -= usize::from(place.waits && !place.is_held_back());
    }

    fn is_empty(&self) -> bool {
        let holds_none_back = self.held_back.iter().all(BTreeMap::is_empty);
        self.at_server == 0
            && self.lenders.is_empty()
            && self.releases.is_empty()
            && holds_none_back
    }
}

impl Lines {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            lines: HashMap::default(),
            listed: VecDeque::new(),
            last_number: 0,
            limit,
        }
    }

    /// Places a new claim. One that is held back comes out of [`Self::next_admitted`].
    pub(super) fn arrive(&mut self, lock: &Lock, id: Id, waits: bool) -> Place {
        let (key, terms) = (&lock.key, turn_terms(lock).filter(|_| waits));
        self.last_number += 1;
        let mut place = Place {
            number: self.last_number,
            stage: Stage::Asking,
            waits,
            is_beyond_limit: false,
            takes_turns: terms.is_some(),
        };
        if !waits && !self.lines.contains_key(key.text()) {
            return place;
        }
        let line = self.lines.entry(key.text().clone()).or_default();
        let ahead = line.held_back[usize::from(waits)].len();
        place.is_beyond_limit = waits && line.at_server + ahead >= self.limit
            || line.keeps_back(terms)
            || terms.is_some() && ahead > 0;
        if place.is_beyond_limit || ahead > 0 || !line.releases.is_empty() {
            place.stage = Stage::HeldBack;
        }
        line.enter(id, place, lock);
        place
    }

    /// For a waiter that may be held back for long, until it has been admitted.
    pub(super) fn front(&self, key: &Key, place: Place) -> Option<Front> {
        let line =
            (place.follows_front() && place.is_held_back()).then(|| &self.lines[key.text()])?;
        Some(Front {
            stuck_since: line.stuck_since,
            behind: line.held_back[1].len(),
            is_taken: place.is_beyond_limit || !line.lenders.is_empty(),
        })
    }

    pub(super) fn holds_back_waiter(&self, key: &Key) -> bool {
        (self.lines.get(key.text())).is_some_and(|line| !line.held_back[1].is_empty())
    }

    /// The first waiter that is held back, if it can have the grant or the place of the claim at
    /// `place`, and would pass none of the client's other waiters by that.
    pub(super) fn heir(&self, lock: &Lock, place: Place) -> Option<Id> {
        let (terms, line) = (turn_terms(lock)?, self.lines.get(lock.key.text())?);
        let (_, first) = line.held_back[1].first_key_value()?;
        let is_next = line.at_server == usize::from(place.waits);
        (is_next && first.terms == Some(terms)).then_some(first.id)
    }

    /// Takes note of a step that has left a claim at this `stage`.
    pub(super) fn update(
        &mut self,
        lock: &Lock,
        id: Id,
        place: &mut Place,
        stage: Stage,
        contact: Contact,
        now: Time,
    ) {
        let key = &lock.key;
        let is_in_line = |stage| !matches!(stage, Stage::Asking | Stage::Outside);
        if !place.waits && !is_in_line(place.stage) && !is_in_line(stage) {
            return place.stage = stage;
        }
        let line = match self.lines.get_mut(key.text()) {
            Some(line) => line,
            None => self.lines.entry(key.text().clone()).or_default(),
        };
        if contact.was_answered || line.stuck_since.is_none() {
            line.stuck_since = contact.stuck_since;
        }
        if let Some(error) = contact.refusal {
            line.refusal = Some((self.last_number + 1, error));
        }
        if stage != place.stage {
            line.leave(*place, lock);
            self.last_number += 1;
            (place.number, place.stage) = (self.last_number, stage);
            place.waits &= !matches!(stage, Stage::Lending | Stage::Outside);
            line.enter(id, *place, lock);
        }
        // A release is waiting for an answer too, and may not take another step for a long time.
        if !line.releases.is_empty() {
            line.stuck_since.get_or_insert(now);
        }
        if line.is_empty() {
            self.lines.remove(key.text());
        } else if !line.is_listed && line.next(self.limit).is_some() {
            line.is_listed = true;
            self.listed.push_back(key.text().clone());
        }
    }

    pub(super) fn may_admit(&self) -> bool {
        !self.listed.is_empty()
    }

    /// A claim that is to start, or to fail with this error. Its step lists its line again.
    pub(super) fn next_admitted(&mut self) -> Option<(Id, Option<Error>)> {
        let line = self.lines.get_mut(&self.listed.pop_front()?)?;
        line.is_listed = false;
        line.next(self.limit)
            .map(|(id, error)| (id, error.cloned()))
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }
}
