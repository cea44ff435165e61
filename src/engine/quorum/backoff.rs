//! Random pauses, so that rivals for a key do not keep meeting.

use std::time::Duration;

use fastrand::Rng;

use crate::time::Time;

const SHORTEST_WINDOW: Duration = Duration::from_millis(4);
const LONGEST_WINDOW: Duration = Duration::from_millis(100);
/// For when the key is so crowded, or so long taken, that trying that often would not help.
const WIDEST_WINDOW: Duration = Duration::from_secs(1);

/// A vote that others' keys kept from a majority.
#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Outvoted {
    pub(crate) began: Time,
    pub(crate) took: Duration,
    /// No rival has a majority either.
    pub(crate) is_split: bool,
    /// One was seen to have a majority. With servers missing, neither may be known.
    pub(crate) is_taken: bool,
    /// The same for two votes that met the same keys.
    pub(crate) rivals: u64,
}

impl Outvoted {
    /// Before another attempt. The window grows with the time `waited`, and with what this one took.
    pub(crate) fn pause(self, waited: Duration, rng: &mut Rng) -> Duration {
        let longest = match self.is_split {
            true => WIDEST_WINDOW,
            false => LONGEST_WINDOW,
        };
        let window = (waited / 2).clamp(SHORTEST_WINDOW, longest);
        (window.max(self.took.min(WIDEST_WINDOW) * 4)).mul_f64(rng.f64())
    }
}

/// Before a holder asks again for a server that has refused it its key for `waited`.
pub(super) fn after_refusal(waited: Duration, rng: &mut Rng) -> Duration {
    ((waited / 2).clamp(SHORTEST_WINDOW, WIDEST_WINDOW)).mul_f64(rng.f64())
}
