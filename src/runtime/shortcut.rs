//! Lets a caller's thread give the engine its own command and send the request, which saves waking the
//! client's thread.
//!
//! 1. It does so only while the client holds no other lease, and grants none but its own. So a caller
//!    that the system stalls in the middle keeps no holder from its renewal.
//! 2. It never waits for the driver, and overtakes no command.
//! 3. It opens no connection, sets no timer and spawns no task, so it needs no runtime. Any trouble is
//!    left to the client's thread, which it then wakes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;

use super::clock::Clock;
use super::driver::Driver;
use super::telemetry::Telemetry;
use crate::engine::{Answers, Command};
use crate::time::Time;

/// The values of [`SharedDriver::open_to`].
const NOTHING: u8 = 0;
const NEW_CALLS: u8 = 1;
const RELEASES: u8 = 2;

/// The driver, until the client has stopped.
pub(super) struct SharedDriver {
    driver: Mutex<Option<Driver>>,
    /// Which commands last had a chance, so that the others need not touch the mutex.
    open_to: AtomicU8,
    is_dozing: AtomicBool,
    pub(super) thread: OnceLock<Thread>,
}

impl SharedDriver {
    pub(super) fn new(driver: Driver) -> Self {
        Self {
            driver: Mutex::new(Some(driver)),
            open_to: AtomicU8::new(NOTHING),
            is_dozing: AtomicBool::new(false),
            thread: OnceLock::new(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Driver>> {
        self.driver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be called at the end of each turn.
    pub(super) fn publish(&self, driver: &Driver) {
        let open_to = match driver.engine.holders() {
            _ if !driver.admits_callers() => NOTHING,
            0 if driver.is_idle() => NEW_CALLS,
            1 => RELEASES,
            _ => NOTHING,
        };
        if self.open_to.load(Relaxed) != open_to {
            self.open_to.store(open_to, Relaxed);
        }
    }

    /// Blocks the client's thread until this time, or until it is roused.
    pub(super) fn doze(&self, driver: MutexGuard<'_, Option<Driver>>, clock: &Clock, until: Time) {
        // A swap, as in `rouse`: either that finds the thread dozing, or this finds the command.
        self.is_dozing.swap(true, AcqRel);
        let has_commands = driver.as_ref().is_some_and(Driver::has_commands);
        drop(driver);
        while !has_commands && self.is_dozing.load(Relaxed) && clock.now() < until {
            std::thread::park_timeout(until.since(clock.now()));
        }
        self.is_dozing.swap(false, AcqRel);
    }

    pub(super) fn rouse(&self) {
        if self.is_dozing.swap(false, AcqRel) {
            self.thread.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Applies a command on this thread, or gives it back. A caller that awaits an answer may block
    /// for it during a [doze](super::doze).
    pub(super) fn apply(&self, command: Command<Telemetry>) -> Option<Command<Telemetry>> {
        let is_release = matches!(command, Command::End(..));
        if self.open_to.load(Relaxed) != if is_release { RELEASES } else { NEW_CALLS } {
            return Some(command);
        }
        let Ok(mut guard) = self.driver.try_lock() else {
            return Some(command);
        };
        let Some(driver) = guard.as_mut().filter(|it| it.admits(&command)) else {
            return Some(command);
        };
        let Some(_logging) = driver.logger.as_ref().and_then(|it| it.enter()) else {
            return Some(command);
        };
        let turn = catch_unwind(AssertUnwindSafe(|| driver.caller_turn(command)));
        let (is_settled, mut answers) = turn.unwrap_or_else(|payload| {
            driver.panic = Some(payload);
            (false, Answers::default())
        });
        let was_dozing = !(is_settled && driver.may_doze()) && driver.doze.interrupt();
        let waker = (!is_settled).then(|| driver.waker.clone());
        self.publish(driver);
        drop(guard);

        // Only now, since one may begin a local turn, which nothing may keep from its renewal.
        answers.deliver();
        if was_dozing {
            self.rouse();
        }
        waker.into_iter().for_each(std::task::Waker::wake);
        None
    }
}

impl Driver {
    /// Unlike `is_empty`, this counts the commands behind one that is still being written.
    #[allow(clippy::len_zero)]
    fn has_commands(&self) -> bool {
        self.inbound.len() > 0
    }

    fn admits_callers(&self) -> bool {
        // Events that the client's thread has yet to pass on may be other claims' grants.
        let has_work = !self.intake.is_empty() || !self.events[0].is_empty();
        self.logger.is_some() && self.panic.is_none() && !has_work
    }

    fn admits(&self, command: &Command<Telemetry>) -> bool {
        let is_release = matches!(command, Command::End(..));
        !self.has_commands()
            && self.admits_callers()
            && self.engine.may_apply_anywhere(command)
            && (is_release || self.is_idle())
    }

    /// Says whether the client's thread can sleep on.
    fn caller_turn(&mut self, command: Command<Telemetry>) -> (bool, Answers) {
        let (now, was_idle) = (self.state.clock.now(), self.is_idle());
        let awaits = !matches!(command, Command::End(_, None));
        self.engine.apply(now, now, command, &mut self.transports);
        let answers = self.engine.take_answers();
        let mut is_settled = self.poll_open(now);
        if !(awaits && was_idle && self.engine.entry_count() == 1) {
            self.doze.end_run();
        } else if let Some(limit) = self.doze.on_lone_call(now).filter(|_| is_settled) {
            self.transports[0].read_ahead(limit);
            is_settled = self.poll_open(self.state.clock.now()) && self.is_idle();
        }
        let wake = self.engine.next_wake().min(self.transports[0].next_wake());
        (is_settled && wake >= self.alarm_at, answers)
    }

    fn poll_open(&mut self, now: Time) -> bool {
        loop {
            let is_settled = self.transports[0].poll_open(now, &mut self.events[0]);
            if !self.pass_events_on(0, now) {
                return is_settled;
            }
        }
    }
}
