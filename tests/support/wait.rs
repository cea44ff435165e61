//! Waiting for conditions, and driving futures by hand.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use leasehold::{Error, LockGuard};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, ms};

/// Awaits `future`, and fails the test if that takes longer than [`PATIENCE`].
pub async fn promptly<F: Future>(what: &str, future: F) -> F::Output {
    timeout(PATIENCE, future)
        .await
        .unwrap_or_else(|_| panic!("waited {PATIENCE:?} for {what}"))
}

/// Waits until `condition` holds, for at most [`PATIENCE`].
pub async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    promptly(what, async {
        let mut pause = ms(1);
        while !condition() {
            sleep(pause).await;
            pause = (pause * 2).min(ms(20));
        }
    })
    .await;
}

/// Waits until a renewal has moved the guard's deadline.
pub async fn renewed(guard: &LockGuard) {
    // The clock is read after `remaining` here and before it below, so a stall between the two
    // readings cannot pass for a renewal.
    let remaining = guard.remaining();
    let deadline = Instant::now() + remaining;
    eventually("a renewal", || {
        assert!(guard.is_held(), "lost instead of renewed: {guard:?}");
        Instant::now() + guard.remaining() > deadline + ms(10)
    })
    .await;
}

/// Fails the test if `future` ends within `time`.
pub async fn stays_pending(what: &str, time: Duration, future: impl Future) {
    assert!(
        timeout(time, future).await.is_err(),
        "{what} ended too soon"
    );
}

/// The future's output, and how long it took.
pub async fn timed<F: Future>(future: F) -> (F::Output, Duration) {
    let start = tokio::time::Instant::now();
    (promptly("a timed call", future).await, start.elapsed())
}

/// Polls `future` exactly once.
pub async fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Poll<F::Output> {
    poll_fn(|context| Poll::Ready(future.as_mut().poll(context))).await
}

/// Drops `future` at its `point`th chance, or gives its output if it ends before that.
///
/// Point 0 is before the first poll. After that each await has three: as soon as the future has
/// suspended, a moment later when its request has left, and when it has been woken but not polled.
pub async fn cancel_at<F: Future>(point: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    let mut chances = 0..point;
    poll_fn(|context| {
        if chances.next().is_none() {
            return Poll::Ready(None);
        }
        match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending if chances.next().is_none() => Poll::Ready(None),
            Poll::Pending if chances.next().is_none() => {
                thread::sleep(ms(5));
                Poll::Ready(None)
            }
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

/// The guard of a waiter started by [`Redis::enqueue`](super::Redis::enqueue).
pub async fn granted(waiter: JoinHandle<Result<LockGuard, Error>>) -> LockGuard {
    promptly("a waiter's turn", waiter)
        .await
        .expect("join")
        .expect("lock")
}
