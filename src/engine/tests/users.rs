//! The callers, who take locks and let go of them at any moment.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::coverage::Path;
use super::deployment::Deployment;
use super::harness::NoObserver;
use super::sim::{Scenario, Sim, SimEvent};
use super::up_to;
use crate::engine::deadline::Deadline;
use crate::engine::{Acquisition, Command, LeaseState, LockOptions, NewClaim, Release, Wait};
use crate::error::{Error, LossReason};
use crate::protocol::tests::seeds::RngExt;
use crate::protocol::{ClaimKind, Id, Lock, Message, Outcome};
use crate::time::Time;

const MAX_ACTIVE: usize = 7;

pub(super) type Answer = Result<Option<Arc<LeaseState>>, Error>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Owner {
    pub(super) client: usize,
    pub(super) id: Id,
}

pub(super) enum Stage {
    Asking(oneshot::Receiver<Result<Acquisition<Arc<LeaseState>>, Error>>),
    Holding,
    Releasing(oneshot::Receiver<Result<(), Error>>),
    Gone,
}

/// One caller, and what the simulation knows of its claim.
pub(super) struct User {
    pub(super) owner: Owner,
    /// Its number at the server, which is another's once it has inherited that one's claim.
    pub(super) known_as: Id,
    pub(super) name: usize,
    pub(super) options: LockOptions,
    pub(super) wait: Wait,
    pub(super) started: Time,
    pub(super) stage: Stage,
    pub(super) lease: Option<Arc<LeaseState>>,
    release: Option<Release>,
    /// When the engine could first know that nobody wants the claim.
    pub(super) unwanted_since: Option<Time>,
    /// Since when it has been asking without hearing that the lock is busy.
    pub(super) unheard_since: Option<Time>,
    pub(super) has_asked: bool,
    /// Since when the lock has been there for it to take.
    pub(super) turn_since: Option<Time>,
    pub(super) seen_loss: Option<LossReason>,
    pub(super) limits: Limits,
    pub(super) heard_key_is_gone: bool,
    pub(super) messages: Vec<Message>,
    pub(super) deleted_tokens: Vec<u64>,
    /// When the last of its slow or failed requests has its outcome.
    pub(super) delayed_until: Time,
    /// When the last of its requests arrives that later ones may have overtaken.
    pub(super) last_late_arrival: Time,
    pub(super) was_refused: bool,
    /// The holder that asked for it, to downgrade or to make a group.
    pub(super) follows: Option<Id>,
    /// It has asked for a second claim, or is one.
    pub(super) is_compound: bool,
    /// The other member of its group.
    pub(super) partner: Option<Id>,
}

/// When a holder's own options end its lease, reckoned apart from the engine.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    pub(super) hold_ends: Time,
    pub(super) idle_at: Time,
    idle_timeout: Duration,
}

impl Limits {
    pub(super) fn from(now: Time, options: &LockOptions) -> Self {
        let idle_timeout = options.limits().idle_timeout.unwrap_or(Duration::MAX);
        Self {
            hold_ends: now + options.limits().max_hold.unwrap_or(Duration::MAX),
            idle_at: now + idle_timeout,
            idle_timeout,
        }
    }
}

impl User {
    /// A copy, so that a check does not find the loss on the engine's behalf.
    pub(super) fn deadline(&self) -> Option<Deadline> {
        Some(
            self.lease
                .as_ref()?
                .update(Time::ZERO, |deadline| deadline.clone()),
        )
    }

    pub(super) fn is_held(&self, now: Time) -> bool {
        self.deadline()
            .is_some_and(|mut deadline| deadline.loss(now).is_none())
    }

    /// How much of its `min_hold` was left when it let go. A caller that saw no grant has none.
    pub(super) fn linger(&self) -> Duration {
        let ends = self.deadline().zip(self.unwanted_since);
        ends.map_or(Duration::ZERO, |(deadline, at)| {
            deadline.kept_until().since(at)
        })
    }

    pub(super) fn key_was_deleted(&self) -> bool {
        self.lease.is_some() && self.deleted_tokens.contains(&self.grant().1)
    }
}

impl<D: Deployment> Sim<D> {
    pub(super) fn act(&mut self) {
        let Some(id) = self.rng.choice(&self.active).copied() else {
            return self.ask();
        };
        let (user, now) = (&self.users[&id], self.now);
        let is_holding = matches!(user.stage, Stage::Holding);
        match (self.rng.u8(..14), &user.lease) {
            (..4, _) if self.active.len() < MAX_ACTIVE => self.ask(),
            _ if now < self.clients[user.owner.client].paused_until => {}
            (4, Some(_)) => self.touch(id),
            (5, Some(lease)) => _ = lease.update(now, |deadline| deadline.loss(now)),
            (10, _) if is_holding => self.ask_for_more(id),
            (11.., _) if is_holding => D::use_lease(self, id),
            (_, Some(_)) | (8..10, None) => self.let_go(id),
            (_, None) => {}
        }
    }

    fn touch(&mut self, id: Id) {
        let user = &self.users[&id];
        user.lease.as_ref().unwrap().touch(self.now);
        for id in [id].into_iter().chain(user.partner) {
            let user = self.users.get_mut(&id).unwrap();
            if user.seen_loss.is_none() {
                user.limits.idle_at = self.now + user.limits.idle_timeout;
            }
        }
    }

    fn ask(&mut self) {
        let Some(client) = self.any_client() else {
            return;
        };
        let rng = &mut self.rng;
        let name = rng.usize(..self.names.len());
        let ttl = self.ttl * rng.pick(&[1, 1, 1, 3]);
        let mut options = LockOptions::new(Lock {
            key: self.names[name].key.clone(),
            kind: rng.pick(self.names[name].kinds),
            ttl,
        });
        let mut limit = || rng.one_in(8).then(|| ttl / 10 + up_to(rng, ttl * 2));
        let limits = options.limits_mut();
        (limits.max_hold, limits.idle_timeout) = (limit(), limit());
        if rng.one_in(16) && options.lock.kind != ClaimKind::Load {
            options.limits_mut().min_hold = up_to(rng, ttl * 2).min(self.deployment.max_ttl());
        }
        // A longer grace takes its time from the outage that a lease rides out.
        if self.scenario != Scenario::ShortOutages {
            options.limits_mut().grace = rng.pick(&[None, Some(Duration::ZERO), Some(ttl / 3)]);
        }
        let limit = Wait::For(ttl / 10 + up_to(rng, ttl * 2));
        let wait = rng.pick(&[Wait::No, limit, Wait::Forever, Wait::Forever]);
        // Claims that are alike and start together share their commands.
        if rng.one_in(6) {
            let mut twin = options.clone();
            let other = rng.usize(..self.names.len());
            if self.names[other].kinds.contains(&twin.lock.kind) {
                twin.lock.key = self.names[other].key.clone();
                self.start_claim(client, other, twin, wait, None);
            }
        }
        // It takes a line within one client for anything to be passed on.
        for _ in 0..self.rng.u32(..options.lock.kind.turns()) {
            let wait = self.rng.pick(&[Wait::No, limit, Wait::Forever]);
            self.start_claim(client, name, options.clone(), wait, None);
        }
        self.start_claim(client, name, options, wait, None);
    }

    pub(super) fn start_claim(
        &mut self,
        client: usize,
        name: usize,
        options: LockOptions,
        wait: Wait,
        follows: Option<Id>,
    ) {
        let id = self.next_id();
        let (answer_to, answer) = oneshot::channel();
        let claim = NewClaim {
            id,
            options: options.clone().into(),
            wait,
            answer_to,
        };
        let Lock { kind, ttl, .. } = options.lock;
        let user = User {
            owner: Owner { client, id },
            known_as: id,
            name,
            options,
            wait,
            started: self.now,
            stage: Stage::Asking(answer),
            lease: None,
            release: None,
            unwanted_since: None,
            unheard_since: Some(self.now),
            has_asked: false,
            turn_since: None,
            seen_loss: None,
            limits: Limits::default(),
            heard_key_is_gone: false,
            messages: Vec::new(),
            deleted_tokens: Vec::new(),
            delayed_until: Time::ZERO,
            last_late_arrival: Time::ZERO,
            was_refused: false,
            follows,
            is_compound: follows.is_some(),
            partner: None,
        };
        self.users.insert(id, user);
        self.active.push(id);
        self.note(format_args!(
            "{id} of client {client} asks for {name}: {kind:?}, TTL {ttl:?}, {wait:?}"
        ));
        self.drive(client, |engine, now, outbox| {
            engine.on_command(now, Command::Acquire(claim, NoObserver), outbox);
        });
        // Like one in the server's queue, a waiter behind others notices nothing until they next ask.
        let is_ahead = |it: &User| {
            (it.owner.client, it.name) == (client, name)
                && it.has_asked
                && (matches!(it.stage, Stage::Asking(_)) || it.may_pass_on(kind, ttl))
        };
        if !self.users[&id].has_asked && self.users.values().any(is_ahead) {
            self.users.get_mut(&id).unwrap().unheard_since = None;
        }
        if self.rng.one_in(8) {
            self.let_go(id);
        }
    }

    /// Drops the future or the guard, or releases. The engine hears of it a little later.
    pub(super) fn let_go(&mut self, id: Id) {
        let user = self.users.get_mut(&id).unwrap();
        if !matches!(user.stage, Stage::Asking(_) | Stage::Holding) {
            return;
        }
        user.stage = Stage::Gone;
        let (owner, partner) = (user.owner, user.partner);
        if let Some(lease) = &user.lease {
            let loss = lease.update(self.now, |it| it.lose(self.now, LossReason::Released));
            // A multi-lock's guard reports its loss itself, whatever the engine says.
            let is_heeded = partner.is_none() || loss.reason == LossReason::Released;
            let with_write = D::last_write(self, id).map(Box::new);
            if with_write.is_some() || is_heeded && self.rng.bool() {
                let (answer_to, answer) = oneshot::channel();
                let user = self.users.get_mut(&id).unwrap();
                user.release = Some(Release {
                    answer_to,
                    with_write,
                });
                user.stage = Stage::Releasing(answer);
            }
        }
        self.note(format_args!("{id} lets go"));
        let limit = self.rng.pick(&[Duration::ZERO, self.hop() * 3]);
        self.plan_within(limit, SimEvent::End(owner));
        if let Some(partner) = partner {
            self.let_go(partner);
        }
    }

    /// For a request for the lock that the engine has just made.
    pub(super) fn note_asking(&mut self, id: Id) {
        let (now, user) = (self.now, self.users.get_mut(&id).unwrap());
        user.has_asked = true;
        user.unheard_since.get_or_insert(now);
        if user.wait != Wait::No {
            self.for_each_held_back(id, |it| _ = it.unheard_since.get_or_insert(now));
        }
    }

    /// Whatever the server says to a claim goes for those that its client holds back.
    pub(super) fn note_heard(&mut self, id: Id) {
        self.for_each_held_back(id, |it| it.unheard_since = None);
    }

    fn for_each_held_back(&mut self, id: Id, act: impl Fn(&mut User)) {
        let line_of = |user: &User| (user.owner.client, user.name);
        let line = line_of(&self.users[&id]);
        for other in &self.active {
            let user = self.users.get_mut(other).unwrap();
            if !user.has_asked && line_of(user) == line {
                act(user);
            }
        }
    }

    /// A caller that leaves just as an outcome comes is rare by chance alone.
    pub(super) fn maybe_let_go(&mut self, id: Id, outcome: &Outcome) {
        let has_failed = matches!(outcome, Outcome::Failed { .. });
        if self.rng.one_in(if has_failed { 8 } else { 50 }) {
            self.let_go(id);
        }
    }

    pub(super) fn let_everything_go(&mut self) {
        for id in self.active.clone() {
            let user = &self.users[&id];
            let is_waiting = user.wait == Wait::Forever && user.lease.is_none();
            if !(is_waiting && D::serves_every_waiter(self.scenario)) {
                self.let_go(id);
            }
        }
    }

    pub(super) fn end(&mut self, Owner { client, id }: Owner) {
        let user = self.users.get_mut(&id).unwrap();
        user.unwanted_since = Some(self.now);
        let release = user.release.take();
        self.drive(client, |engine, now, outbox| {
            engine.on_command(now, Command::End(id, release), outbox)
        });
    }

    pub(super) fn collect_answers(&mut self, client: usize) {
        for id in self.active.clone() {
            let user = self.users.get_mut(&id).unwrap();
            match &mut user.stage {
                _ if user.owner.client != client => {}
                Stage::Asking(answer) => {
                    let Some(answer) = try_answer(answer) else {
                        continue;
                    };
                    if let Ok(Acquisition::Unneeded(reply, _)) = &answer {
                        (user.stage, user.unwanted_since) = (Stage::Gone, Some(self.now));
                        self.note(format_args!("{id} needs no lock"));
                        D::on_unneeded(self, id, reply);
                        continue;
                    }
                    let answer = answer.map(Acquisition::granted);
                    user.lease = answer.clone().ok().flatten();
                    if let Some(lease) = &user.lease {
                        lease.start_min_hold(&user.options, self.now);
                        user.limits = Limits::from(self.now, &user.options);
                    }
                    (user.stage, user.unwanted_since) = match user.lease {
                        Some(_) => (Stage::Holding, None),
                        None => (Stage::Gone, Some(self.now)),
                    };
                    let token = (answer.as_ref()).map(|grant| grant.as_ref().map(|t| t.token));
                    self.note(format_args!("{id} is answered {token:?}"));
                    self.check_answer(&self.users[&id], &answer);
                    if let Ok(Some(lease)) = answer {
                        self.coverage.grants += 1;
                        self.coverage.note(Path::grant_of(lease.kind()));
                        self.check_local_turn(&self.users[&id]);
                        D::on_grant(self, id, lease.token);
                        if self.now > self.busy_until {
                            self.let_go(id);
                        }
                    }
                    self.finish_compound(id);
                }
                Stage::Releasing(answer) => {
                    let Some(answer) = try_answer(answer) else {
                        continue;
                    };
                    user.stage = Stage::Gone;
                    self.note(format_args!("{id} has released: {answer:?}"));
                    self.check_release(&self.users[&id], &answer);
                }
                Stage::Holding | Stage::Gone => {}
            }
        }
        self.active.retain(|id| {
            let user = &self.users[id];
            !matches!(user.stage, Stage::Gone) && self.clients[user.owner.client].engine.is_some()
        });
    }
}

/// As in the real handles, a sender that is dropped means that the client has closed.
fn try_answer<T>(answer: &mut oneshot::Receiver<Result<T, Error>>) -> Option<Result<T, Error>> {
    match answer.try_recv() {
        Ok(answer) => Some(answer),
        Err(TryRecvError::Empty) => None,
        Err(TryRecvError::Closed) => Some(Err(Error::closed())),
    }
}
