//! One grant, as its holder and the engine both see it.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::contention::Contention;
use super::deadline::Deadline;
use super::loss_tokens::LossTokens;
use super::options::LockOptions;
use crate::error::{Error, LossReason};
use crate::protocol::{ClaimKind, HeldGrant, Id, Key};
use crate::time::Time;

/// Whoever first finds the lease lost, on whatever thread, records that and sends the signal.
#[derive(Debug)]
pub(crate) struct LeaseState {
    /// The claim that the server has made the grant to.
    pub(crate) id: Id,
    options: Arc<LockOptions>,
    pub(crate) token: u64,
    deadline: Mutex<Deadline>,
    extras: OnceLock<Box<LeaseExtras>>,
}

/// What a lease has only once somebody needs it. No waker of the application's may wait directly on
/// any of it, since the client's thread would run that.
#[derive(Debug, Default)]
struct LeaseExtras {
    lost: CancellationToken,
    time_is_up: Notify,
    /// How many local turns the grant has served before this one.
    turn: u32,
    open_tries: AtomicU32,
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
    pub(super) fn new(id: Id, options: &Arc<LockOptions>, token: u64, deadline: Deadline) -> Self {
        Self {
            id,
            options: options.clone(),
            token,
            deadline: Mutex::new(deadline),
            extras: OnceLock::new(),
        }
    }

    pub(crate) fn key(&self) -> &Key {
        &self.options.lock.key
    }

    pub(crate) fn kind(&self) -> ClaimKind {
        self.options.lock.kind
    }

    fn extras(&self) -> &LeaseExtras {
        self.extras.get_or_init(Box::default)
    }

    /// Cancelled when the lease ends.
    pub(crate) fn lost(&self) -> &CancellationToken {
        let lost = &self.extras().lost;
        // The loss may have come too early to find the token.
        if self.deadline().known_loss().is_some() {
            lost.cancel();
        }
        lost
    }

    /// Notified when the lease has ended and the work has had its time to wind down.
    pub(crate) fn time_is_up(&self) -> &Notify {
        &self.extras().time_is_up
    }

    pub(super) fn end_the_work(&self) {
        (self.extras.get().iter()).for_each(|it| it.time_is_up.notify_waiters());
    }

    /// The lease of the local turn that follows this one.
    pub(super) fn next_turn(&self, options: &Arc<LockOptions>, deadline: Deadline) -> Self {
        let extras = LeaseExtras {
            turn: self.turn() + 1,
            ..LeaseExtras::default()
        };
        Self {
            extras: OnceLock::from(Box::new(extras)),
            ..Self::new(self.id, options, self.token + 1, deadline)
        }
    }

    pub(super) fn turn(&self) -> u32 {
        self.extras.get().map_or(0, |it| it.turn)
    }

    /// How many tries at guarded commands may still reach the server, which cannot tell one local turn
    /// from the next.
    pub(super) fn open_tries(&self) -> &AtomicU32 {
        &self.extras().open_tries
    }

    /// The token that the server knows the grant by.
    pub(crate) fn grant_token(&self) -> u64 {
        self.token - u64::from(self.turn())
    }

    pub(crate) fn grant(&self) -> HeldGrant {
        HeldGrant {
            lock: self.options.lock.clone(),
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
            let _ = member.extras().group.set(group.clone());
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
        let group = self.extras.get().and_then(|it| it.group.get());
        let members = group.into_iter().flat_map(|group| &group.members);
        members.filter_map(Weak::upgrade)
    }

    pub(crate) fn contention(&self) -> &Contention {
        self.extras().contention.get_or_init(Box::default)
    }

    /// To be called before the holder has the lease.
    pub(crate) fn set_contention(&self, contention: Contention) {
        let _ = self.extras().contention.set(Box::new(contention));
    }

    /// Where the application's tokens go. The members of a group share theirs.
    pub(crate) fn token_slot(&self) -> &OnceLock<Box<LossTokens>> {
        let own = self.extras();
        own.group.get().map_or(&own.tokens, |group| &group.tokens)
    }

    pub(crate) fn tokens(&self) -> Option<&LossTokens> {
        self.extras.get()?;
        self.token_slot().get().map(Box::as_ref)
    }

    fn deadline(&self) -> MutexGuard<'_, Deadline> {
        self.deadline.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn update<T>(&self, now: Time, change: impl FnOnce(&mut Deadline) -> T) -> T {
        let (result, ended) = self.update_alone(change);
        if let Some(reason) = ended {
            for member in self.group() {
                member.update_alone(|deadline| deadline.lose(now, reason));
            }
            if let Some(tokens) = self.tokens() {
                tokens.cancel_all();
            }
        }
        result
    }

    /// Also says why the lease ended, if it did so in this change.
    fn update_alone<T>(&self, change: impl FnOnce(&mut Deadline) -> T) -> (T, Option<LossReason>) {
        let mut deadline = self.deadline();
        let was_held = deadline.known_loss().is_none();
        let result = change(&mut deadline);
        let ended = deadline.known_loss().filter(|_| was_held);
        drop(deadline);
        if let Some(extras) = ended.and_then(|_| self.extras.get()) {
            extras.lost.cancel();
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
        Error::lost(reason).about(self.key().name())
    }
}
