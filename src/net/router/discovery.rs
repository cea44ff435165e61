//! The task that finds the primaries, and the pace at which it is asked to.

use std::ops::RangeInclusive;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::ConnectionAddr;
use tokio::sync::{mpsc, watch};

use crate::Error;
use crate::net::{Task, spawn};
use crate::time::Time;

/// Which primary owns which slots.
pub(super) type SlotMap = Vec<(RangeInclusive<usize>, ConnectionAddr)>;

/// Where a scout's task reports, whether it was asked or not.
pub(super) type Findings = mpsc::UnboundedSender<Result<SlotMap, Error>>;

/// Changes when the task should look again.
pub(super) type Summons = watch::Receiver<()>;

pub(super) struct Discovery {
    /// Until it is first asked, so that a lazy client does no I/O.
    unstarted: Option<BoxFuture<'static, ()>>,
    _task: Option<Task>,
    summons: watch::Sender<()>,
    findings: mpsc::UnboundedReceiver<Result<SlotMap, Error>>,
    last_asked: Time,
    next_ask: Time,
}

impl Discovery {
    pub(super) fn new<F>(work: impl FnOnce(Summons, Findings) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (summons, summoned) = watch::channel(());
        let (found, findings) = mpsc::unbounded_channel();
        Self {
            unstarted: Some(work(summoned, found).boxed()),
            _task: None,
            summons,
            findings,
            last_asked: Time::ZERO,
            next_ask: Time::NEVER,
        }
    }

    /// Has it look again, as soon as suits requests of the given `timeout`.
    pub(super) fn ask(&mut self, timeout: Duration) {
        let pause = (timeout / 4).clamp(Duration::from_millis(20), Duration::from_millis(250));
        self.next_ask = self.next_ask.min(self.last_asked + pause);
    }

    /// Passes on an [`ask`](Self::ask) whose time has come.
    pub(super) fn dispatch(&mut self) {
        if self.next_ask == Time::NEVER || Time::now() < self.next_ask {
            return;
        }
        (self.last_asked, self.next_ask) = (Time::now(), Time::NEVER);
        match self.unstarted.take() {
            Some(work) => self._task = Some(spawn(work)),
            None => self.summons.send_replace(()),
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Option<Result<SlotMap, Error>> {
        match self.findings.poll_recv(cx) {
            Poll::Ready(finding) => finding,
            Poll::Pending => None,
        }
    }

    pub(super) fn next_wake(&self) -> Time {
        self.next_ask
    }
}

/// Of the reasons why no server could tell, the one that waiting will not mend, or else the first.
pub(in crate::net) fn best_error(errors: impl IntoIterator<Item = Error>) -> Error {
    let error = errors.into_iter().min_by_key(Error::is_transient);
    error.unwrap_or_else(|| Error::unavailable("no server could be asked"))
}
