//! Lets the callers in one process share one attempt for a key.
//!
//! 1. A key has at most one leader. Whoever comes while it is at work follows it.
//! 2. A result is good only for callers that began before the moment at which it was known to be
//!    current. A later one may have begun after an invalidation, so it goes round again.
//! 3. A leader that is dropped without a result sends all its followers round again, and one of
//!    them leads.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use crate::clock::Time;
use crate::protocol::Key;

type Board<R> = watch::Sender<Option<(R, Time)>>;

/// The attempts under way, by key. One that nobody follows has no board yet.
pub(super) struct Flights<R>(Mutex<HashMap<Arc<str>, Option<Board<R>>>>);

pub(super) enum Role<R> {
    Leader(Leader<R>),
    Follower(Follower<R>),
}

impl<R> Default for Flights<R> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<R> Flights<R> {
    pub(super) fn join(self: &Arc<Self>, key: &Key) -> Role<R> {
        match self.table().entry(key.text().clone()) {
            Entry::Occupied(mut flight) => Role::Follower(Follower::of(flight.get_mut())),
            Entry::Vacant(flight) => {
                flight.insert(None);
                Role::Leader(Leader {
                    flights: self.clone(),
                    key: key.text().clone(),
                    result: None,
                })
            }
        }
    }

    /// Follows the attempt under way, if there is one.
    pub(super) fn follow(&self, key: &Key) -> Option<Follower<R>> {
        self.table().get_mut(key.text()).map(Follower::of)
    }

    fn table(&self) -> MutexGuard<'_, HashMap<Arc<str>, Option<Board<R>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Leader<R> {
    flights: Arc<Flights<R>>,
    key: Arc<str>,
    result: Option<(R, Time)>,
}

impl<R> Leader<R> {
    /// Gives the result to the followers that began no later than `current_at`.
    pub(super) fn share(mut self, result: R, current_at: Time) {
        self.result = Some((result, current_at));
    }
}

impl<R> Drop for Leader<R> {
    fn drop(&mut self) {
        let board = self.flights.table().remove(&self.key);
        if let Some(Some(board)) = board {
            board.send_replace(self.result.take());
        }
    }
}

pub(super) struct Follower<R>(watch::Receiver<Option<(R, Time)>>);

impl<R> Follower<R> {
    fn of(board: &mut Option<Board<R>>) -> Self {
        Self(board.get_or_insert_with(|| Board::new(None)).subscribe())
    }

    /// The leader's result, if it is good for a caller that `began` then.
    pub(super) async fn result(mut self, began: Time) -> Option<R>
    where
        R: Clone,
    {
        self.0.changed().await.ok()?;
        let posted = self.0.borrow();
        let good = posted
            .as_ref()
            .filter(|(_, current_at)| began <= *current_at);
        good.map(|(result, _)| result.clone())
    }
}
