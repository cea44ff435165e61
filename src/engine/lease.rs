//! One grant, as its holder and the engine both see it.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::contention::Contention;
use super::deadline::Deadline;
use super::loss_tokens::LossTokens;
use super::options::LockOptions;
use crate::error::{Error, LossReason};
use crate::protocol::{ClaimKind, HeldGrant, Id, Key, Lock};
use crate::time::Time;

/// Whoever first finds the lease lost, on whatever thread, records that and sends the signal.
#[derive(Debug)]
pub(crate) struct LeaseState {
    /// The claim that the server has made the grant to.
    pub(crate) id: Id,
    pub(crate) key: Key,
    pub(crate) kind: ClaimKind,
    ttl: Duration,
    pub(crate) token: u64,
    /// How many local turns the grant has served before this one.
    pub(super) turn: u32,
    /// How many tries at guarded commands may still reach the server, which cannot tell one turn
    /// from the next.
    pub(super) open_tries: AtomicU32,
    deadline: Mutex<Deadline>,
    /// Cancelled when the lease ends. No waker of the application's may wait directly on this or on
    /// `time_is_up`, since the client's thread would run it.
    pub(crate) lost: CancellationToken,
    /// Notified when it has ended and the work has had its time to wind down.
    pub(crate) time_is_up: Notify,
    group: OnceLock<Arc<LeaseGroup>>,
    tokens: OnceLock<Box<LossTokens>>,
    contention: OnceLock<Box<Contention>>,
}

/// Grants that stand and fall together.
#[derive(Debug)]
struct LeaseGroup {
    members: Vec<Weak<LeaseState>>,
    tokens: OnceLock<Box<LossTokens>>,
}

impl LeaseState {
    pub(super) fn new(id: Id, options: &LockOptions, token: u64, deadline: Deadline) -> Self {
        Self {
            id,
            key: options.lock.key.clone(),
            kind: options.lock.kind,
            ttl: options.lock.ttl,
            token,
            turn: 0,
            open_tries: AtomicU32::new(0),
            deadline: Mutex::new(deadline),
            lost: CancellationToken::new(),
            time_is_up: Notify::new(),
            group: OnceLock::new(),
            tokens: OnceLock::new(),
            contention: OnceLock::new(),
        }
    }

    /// The lease of the local turn that follows this one.
    pub(super) fn next_turn(&self, options: &LockOptions, deadline: Deadline) -> Self {
        Self {
            turn: self.turn + 1,
            ..Self::new(self.id, options, self.token + 1, deadline)
        }
    }

    /// The token that the server knows the grant by.
    pub(crate) fn grant_token(&self) -> u64 {
        self.token - u64::from(self.turn)
    }

    pub(crate) fn grant(&self) -> HeldGrant {
        let (key, kind, ttl) = (self.key.clone(), self.kind, self.ttl);
        HeldGrant {
            lock: Lock { key, kind, ttl },
            claim: self.id,
            token: self.grant_token(),
        }
    }

    /// Makes one lease of several grants, with the limits of `options` counted from `now`.
    pub(crate) fn join(members: &[&Arc<Self>], options: &LockOptions, now: Time) {
        let group = Arc::new(LeaseGroup {
            members: members.iter().copied().map(Arc::downgrade).collect(),
            tokens: OnceLock::new(),
        });
        for member in members {
            let _ = member.group.set(group.clone());
        }
        let loss = members.iter().find_map(|member| member.loss(now));
        for member in members {
            member.update(now, |deadline| match loss {
                Some(reason) => _ = deadline.lose(now, reason),
                None => deadline.restart(options, now),
            });
        }
    }

    pub(super) fn group(&self) -> impl Iterator<Item = Arc<Self>> {
        let members = self
            .group
            .get()
            .into_iter()
            .flat_map(|group| &group.members);
        members.filter_map(Weak::upgrade)
    }

    pub(crate) fn contention(&self) -> &Contention {
        self.contention.get_or_init(Box::default)
    }

    /// To be called before the holder has the lease.
    pub(crate) fn set_contention(&self, contention: Contention) {
        let _ = self.contention.set(Box::new(contention));
    }

    /// The members of a group share theirs.
    pub(crate) fn tokens(&self) -> &OnceLock<Box<LossTokens>> {
        self.group.get().map_or(&self.tokens, |group| &group.tokens)
    }

    pub(crate) fn update<T>(&self, now: Time, change: impl FnOnce(&mut Deadline) -> T) -> T {
        let (result, ended) = self.update_alone(change);
        if let Some(reason) = ended {
            for member in self.group() {
                member.update_alone(|deadline| deadline.lose(now, reason));
            }
            if let Some(tokens) = self.tokens().get() {
                tokens.cancel_all();
            }
        }
        result
    }

    /// Also says why the lease ended, if it did so in this change.
    fn update_alone<T>(&self, change: impl FnOnce(&mut Deadline) -> T) -> (T, Option<LossReason>) {
        let mut deadline = self.deadline.lock().unwrap_or_else(PoisonError::into_inner);
        let was_held = deadline.known_loss().is_none();
        let result = change(&mut deadline);
        let ended = deadline.known_loss().filter(|_| was_held);
        drop(deadline);
        if ended.is_some() {
            self.lost.cancel();
        }
        (result, ended.map(|loss| loss.reason))
    }

    pub(crate) fn loss(&self, now: Time) -> Option<LossReason> {
        self.update(now, |it| Some(it.loss(now)?.reason))
    }

    /// Only the caller's side does this, once it has the grant: one that nobody saw protected no
    /// work, and is released at once.
    pub(crate) fn start_min_hold(&self, options: &LockOptions, now: Time) {
        self.update(now, |deadline| deadline.keep(options, now));
    }

    pub(crate) fn touch(&self, now: Time) {
        self.update(now, |deadline| deadline.touch(now));
        for member in self.group() {
            member.update(now, |deadline| deadline.touch(now));
        }
    }

    pub(crate) fn error(&self, reason: LossReason) -> Error {
        Error::lost(reason).about(self.key.name())
    }
}
