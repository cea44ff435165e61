//! Random pauses, so that rivals for a key do not keep meeting.

use std::time::Duration;

const SHORTEST_WINDOW: Duration = Duration::from_millis(4);
const LONGEST_WINDOW: Duration = Duration::from_millis(100);
/// For when the key is so crowded, or so long taken, that trying that often would not help.
const WIDEST_WINDOW: Duration = Duration::from_secs(1);

/// Before another attempt. The window grows with the time `waited`, and with what the last `took`.
pub(super) fn after_busy(waited: Duration, took: Duration, is_split: bool) -> Duration {
    let longest = match is_split {
        true => WIDEST_WINDOW,
        false => LONGEST_WINDOW,
    };
    let window = (waited / 2).clamp(SHORTEST_WINDOW, longest);
    within(window.max(took.min(WIDEST_WINDOW) * 4))
}

/// Before a holder asks again for a server that has refused it its key for `waited`.
pub(super) fn after_refusal(waited: Duration) -> Duration {
    within((waited / 2).clamp(SHORTEST_WINDOW, WIDEST_WINDOW))
}

fn within(window: Duration) -> Duration {
    window.mul_f64(fastrand::f64())
}
