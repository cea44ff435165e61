//! Redlock: a mutex on a majority of independent servers.
//!
//! 1. A grant or a renewal is reported only when a majority has the claim's key, and counts from the
//!    earliest send among them. Two majorities share a server, so two leases never overlap.
//! 2. A server that may have forgotten a key does not vote until every lease that rested on the key
//!    is over. For that, no lease is longer than `max_ttl`.
//! 3. A token is reported only when a majority has *sealed* it: each still had the claim's key, had
//!    drawn no higher token for it, and now has a counter at least as high. Any later grant draws
//!    from one of those counters.
//! 4. A vote says which server cast it, and a connection which server it leads to. So none counts
//!    twice for a grant or a renewal, under whatever addresses.
//!
//! [`claim`] has the rounds that a request goes through, [`tally`] counts one, [`seat`] keeps a
//! claim's requests to one server in order, and [`member`] is that server.

mod claim;
mod member;
mod pace;
mod seat;
mod tally;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use self::claim::{Claim, World};
use self::member::Member;
use super::{ConnectOptions, Endpoint, Event, Outcome, Request, RequestTag, Transport};
use crate::protocol::{Attempt, ClaimKind, ClaimOp, Id, Keyspace, Op, Response};
use crate::time::Time;
use crate::{Error, ErrorKind};

/// How soon to look again at two addresses that led to one server. A stale DNS record can do that.
const TWIN_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Quorum {
    members: Vec<Member>,
    max_ttl: Duration,
    /// Those with a request out, or that may have a key somewhere. A ping counts as a claim.
    claims: HashMap<Id, Claim>,
    /// Kept here, since a claim is forgotten between its attempts.
    last_attempt: Attempt,
    timers: BTreeSet<(Time, Id)>,
    /// For the next poll.
    events: Vec<Event>,
    /// Two addresses have turned out to be one server, so acquiring fails until then.
    listed_twice: Option<(Error, Time)>,
}

impl Quorum {
    pub(super) fn new(
        endpoints: Vec<Endpoint>,
        options: &ConnectOptions,
        keyspace: &Arc<Keyspace>,
    ) -> Result<Self, Error> {
        if endpoints.len() < 3 {
            let cause = "a quorum of fewer than three servers cannot spare any";
            return Err(Error::invalid(cause, "list three or five servers"));
        }
        if options.min_replicas > 0 {
            let cause = "a quorum's servers have no replicas for min_replicas to count";
            let remedy = "leave it unset: a majority has every grant already";
            return Err(Error::new(ErrorKind::Unsupported, cause, remedy));
        }
        let member = |endpoint| Member::new(endpoint, keyspace.clone());
        Ok(Self {
            members: endpoints.into_iter().map(member).collect(),
            max_ttl: options.max_ttl,
            claims: HashMap::new(),
            last_attempt: Attempt::default(),
            timers: BTreeSet::new(),
            // There are no messages to miss, so a waiter need not ask more often than it is told to.
            events: vec![Event::Listening(true)],
            listed_twice: None,
        })
    }

    fn refusal(&mut self, op: &Op) -> Option<Error> {
        let what = match op {
            Op::Ping => return self.twin_refusal(),
            Op::Claim(lock, step) => match (lock.kind, step) {
                (ClaimKind::Mutex, ClaimOp::Acquire { .. }) => return self.twin_refusal(),
                (ClaimKind::Mutex, _) => return None,
                (ClaimKind::Read | ClaimKind::Write | ClaimKind::ReadBeside { .. }, _) => {
                    "a read-write lock"
                }
                (ClaimKind::Permits { .. }, _) => "a semaphore",
                (ClaimKind::Redisson, _) => "a Redisson lock",
                (ClaimKind::Load, _) => "the cache",
            },
            _ => "the cache",
        };
        Some(unsupported(what))
    }

    /// Once the refusal has run out, the addresses are dialled anew and the next vote decides.
    fn twin_refusal(&mut self) -> Option<Error> {
        if (self
            .listed_twice
            .take_if(|(_, until)| Time::now() >= *until))
        .is_some()
        {
            let twins = self.members.iter().filter(|member| member.twin.is_some());
            let runs: Vec<_> = twins.map(|member| member.run).collect();
            (self
                .members
                .iter_mut()
                .filter(|member| runs.contains(&member.run)))
            .for_each(Member::redial);
        }
        self.listed_twice.as_ref().map(|(error, _)| error.clone())
    }

    /// Applies `change` to a claim, lets it do what is due, and sets its timer or forgets it.
    fn step<T>(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut Claim, &mut World<'_>) -> T,
    ) -> Option<T> {
        let claim = self.claims.get_mut(&id)?;
        let mut world = World {
            now: Time::now(),
            members: &mut self.members,
            max_ttl: self.max_ttl,
            last_attempt: &mut self.last_attempt,
            events: &mut self.events,
        };
        let result = change(claim, &mut world);
        match claim.advance(&mut world) {
            // A timer may be early, so that it need not move at every step.
            Some(wake) if wake >= claim.timer => {}
            Some(wake) => {
                self.timers.remove(&(claim.timer, id));
                self.timers.insert((wake, id));
                claim.timer = wake;
            }
            None => {
                self.timers.remove(&(claim.timer, id));
                self.claims.remove(&id);
            }
        }
        Some(result)
    }

    /// Passes on an outcome, unless its server already answers under another address.
    fn vetted(&mut self, index: usize, outcome: Outcome) -> Outcome {
        if let Outcome::Answered {
            reply: Response::Vote { server, .. },
            ..
        } = outcome
        {
            let counts = |other: &Member| other.run == Some(server) && other.twin.is_none();
            let first = (0..self.members.len())
                .find(|&other| other != index && counts(&self.members[other]));
            let twin = first.map(|first| {
                let (a, b) = (&self.members[first].address, &self.members[index].address);
                let cause = format!("the URL lists a server twice, as {a} and as {b}");
                Error::invalid(cause, "list independent servers")
            });
            if let Some(error) = &twin {
                self.listed_twice = Some((error.clone(), Time::now() + TWIN_RECHECK));
            }
            (self.members[index].run, self.members[index].twin) = (Some(server), twin);
        }
        match &self.members[index].twin {
            Some(error) => Outcome::Failed {
                error: error.clone(),
                may_have_run: true,
            },
            _ => outcome,
        }
    }
}

impl Transport for Quorum {
    fn send(&mut self, request: Request) {
        let id = request.tag.id;
        if let Some(error) = self.refusal(&request.op) {
            return self.events.push(Event::Outcome(id, claim::failure(error)));
        }
        let (size, attempt) = (self.members.len(), self.last_attempt);
        (self.claims.entry(id)).or_insert_with(|| Claim::new(request.clone(), size, attempt));
        self.step(id, |claim, world| claim.begin(request, world));
    }

    fn withdraw(&mut self, tag: RequestTag) -> bool {
        self.step(tag.id, Claim::withdraw).unwrap_or(false)
    }

    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) {
        let mut heard = Vec::new();
        loop {
            // Read first, so that no server is given up on without a look at what it has said.
            let now = Time::now();
            for index in 0..self.members.len() {
                self.members[index].poll(cx, &mut heard);
                for event in heard.drain(..) {
                    if let Event::Outcome(id, outcome) = event {
                        let outcome = self.vetted(index, outcome);
                        self.step(id, |claim, world| claim.hear(index, outcome, world));
                    }
                }
            }
            while let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) {
                self.timers.pop_first();
                self.step(id, |claim, _| claim.timer = Time::NEVER);
            }
            if !self.members.iter().any(Member::needs_poll) {
                return events.append(&mut self.events);
            }
        }
    }

    fn next_wake(&self) -> Time {
        let timer = self.timers.first().map_or(Time::NEVER, |&(at, _)| at);
        (self.members.iter().map(Member::next_wake)).fold(timer, Time::min)
    }

    fn longest_lease(&self) -> Duration {
        self.max_ttl
    }

    fn is_flushed(&self) -> bool {
        self.members.iter().all(Member::is_flushed)
    }
}

fn unsupported(what: &str) -> Error {
    let cause = format!("{what} cannot be made safe on a quorum");
    let remedy = "use a mutex, or another deployment";
    Error::new(ErrorKind::Unsupported, cause, remedy)
}
