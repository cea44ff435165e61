//! Tells a wake-up by message from one by a timer.

use crate::support::promptly;

/// A waiter that does not poll asks by itself at most once a second. So either side's timers would
/// outlast a test's patience over this many wake-ups, while messages leave room for a stall.
const ROUNDS: usize = 12;

/// Runs `round`, in which each side wakes the other once, more often than timers could.
pub async fn repeat_promptly(mut round: impl AsyncFnMut()) {
    promptly("wake-ups that only messages are quick enough for", async {
        for _ in 0..ROUNDS {
            round().await;
        }
    })
    .await;
}
