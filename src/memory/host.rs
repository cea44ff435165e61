//! Gives a store its clock, and carries its replies and messages to the connections.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::runtime::{self, Handle};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::store::{Frame, Interpreter, SessionId, Store};
use crate::error::Error;
use crate::runtime::is_tokio_paused;

/// Where a paused clock starts, so that every run has the same tokens: 1 January 2030.
const PAUSED_EPOCH: Duration = Duration::from_secs(1_893_456_000);

/// How far a restart moves the store's clock. Tokens run ahead of a clock that stands still, by a
/// microsecond each, and with the counter gone only the clock keeps the next one above them.
const RESTART_TAKES: Duration = Duration::from_secs(10);

/// What the server sends on one connection, and since when.
pub(super) type Outgoing = UnboundedSender<(Instant, Vec<u8>)>;

#[derive(Default)]
pub(super) struct StoreHost(Mutex<HostState>);

#[derive(Default)]
struct HostState {
    store: Store,
    interpreter: Interpreter,
    /// A moment on tokio's clock, and its Unix time.
    origin: Option<(Instant, Duration)>,
    /// Dropping a sender closes its connection.
    sessions: BTreeMap<SessionId, Outgoing>,
    last_session: SessionId,
    clients: u64,
    /// The runtime that each client was made in, if any, and whether its clock was paused.
    clocks: HashSet<(Option<runtime::Id>, bool)>,
}

impl StoreHost {
    /// Gives a new client a number that no other has, if it keeps the same time as they do.
    pub(super) fn admit_client(&self) -> Result<u64, Error> {
        let mut state = self.state();
        let runtime = Handle::try_current().ok().map(|it| it.id());
        let clock = (runtime, is_tokio_paused());
        let differs = |other: &(_, bool)| other.0 != runtime && (other.1 || clock.1);
        if state.clocks.iter().any(differs) {
            let cause = "the store has had a client outside this runtime, and one of the two clocks is paused";
            let remedy = "make a memory::Server and all of its clients inside each test";
            return Err(Error::invalid(cause, remedy));
        }
        state.clocks.insert(clock);
        state.clients += 1;
        Ok(state.clients)
    }

    pub(super) fn open(&self, outgoing: Outgoing) -> SessionId {
        let mut state = self.state();
        state.last_session += 1;
        let session = state.last_session;
        state.sessions.insert(session, outgoing);
        session
    }

    pub(super) fn close(&self, session: SessionId) {
        let mut state = self.state();
        state.sessions.remove(&session);
        state.store.disconnect(session);
    }

    pub(super) fn execute(&self, session: SessionId, command: &[Vec<u8>]) {
        let (state, now) = (&mut *self.state(), Instant::now());
        if !state.sessions.contains_key(&session) {
            return;
        }
        let (origin, epoch) = *state.origin.get_or_insert_with(|| (now, epoch()));
        state.store.advance(epoch + (now - origin));
        let reply = (state.interpreter).execute(&mut state.store, session, command);
        let messages = state.store.take_messages();
        for (to, frame) in messages.into_iter().chain([(session, reply)]) {
            let outgoing = state.sessions.get(&to);
            _ = outgoing.map(|it| it.send((now, Frame::encode(&frame))));
        }
    }

    pub(super) fn restart_empty(&self) {
        let mut state = self.state();
        state.sessions.clear();
        state.store.restart_empty();
        if let Some((_, epoch)) = &mut state.origin {
            *epoch += RESTART_TAKES;
        }
    }

    fn state(&self) -> MutexGuard<'_, HostState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn epoch() -> Duration {
    let real = || SystemTime::UNIX_EPOCH.elapsed().ok();
    let real = (!is_tokio_paused()).then(real).flatten();
    real.unwrap_or(PAUSED_EPOCH)
}

impl fmt::Debug for StoreHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreHost").finish_non_exhaustive()
    }
}
