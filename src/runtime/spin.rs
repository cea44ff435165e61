//! Decides when the client's thread stays awake for a moment instead of sleeping.
//!
//! Going to sleep and being woken can take longer than a nearby server needs to answer, above all
//! in a virtual machine. So after sending a request, or passing on a reply, the thread looks out
//! briefly for what usually comes next. Each time that nothing does, it tries half as often: on a
//! slow link, a busy machine or an idle client this costs next to nothing.

use std::time::Duration;

use crate::time::Time;

const WINDOW: Duration = Duration::from_micros(150);
const MOST_SKIPPED: u32 = 255;

/// What the thread has just done.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Commands,
    Events,
}

/// How staying awake after one kind of work has paid off.
#[derive(Clone, Copy, Default)]
struct SpinStats {
    /// How many chances were let go after the last miss, and how many of them are left.
    penalty: u32,
    to_skip: u32,
}

#[derive(Default)]
pub(super) struct Spinner {
    stats_by_work: [SpinStats; 2],
    /// After what, and until when, the thread is staying awake.
    current: Option<(Work, Time)>,
}

impl Spinner {
    /// Takes note of a turn of the thread, and says whether it should take another without sleeping.
    pub(super) fn stays_awake(&mut self, now: Time, work: Option<Work>) -> bool {
        if let Some((after, until)) = self.current {
            let stats = &mut self.stats_by_work[after as usize];
            if now >= until {
                stats.penalty = (stats.penalty * 2 + 1).min(MOST_SKIPPED);
                stats.to_skip = stats.penalty;
            } else if work.is_some() {
                stats.penalty /= 2;
            } else {
                return true;
            }
        }
        self.current = work.and_then(|work| {
            let stats = &mut self.stats_by_work[work as usize];
            let is_due = stats.to_skip == 0;
            stats.to_skip = stats.to_skip.saturating_sub(1);
            is_due.then_some((work, now + WINDOW))
        });
        self.current.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long the thread stays awake over 10,000 requests that are each answered after `delay`.
    fn time_awake(spinner: &mut Spinner, delay: Duration) -> Duration {
        let (step, mut awake) = (Duration::from_micros(10), Duration::ZERO);
        for request in 0..10_000 {
            let sent = Time::ZERO + delay * request;
            let (mut now, mut work) = (sent, Some(Work::Commands));
            while now < sent + delay && spinner.stays_awake(now, work.take()) {
                (now, awake) = (now + step, awake + step);
            }
        }
        awake / 10_000
    }

    #[test]
    fn it_waits_up_for_quick_answers_and_gives_up_on_slow_ones() {
        let (quick, slow) = (Duration::from_micros(50), Duration::from_millis(1));
        assert_eq!(time_awake(&mut Spinner::default(), quick), quick);
        assert!(time_awake(&mut Spinner::default(), slow) < Duration::from_micros(1));
    }

    #[test]
    fn an_idle_thread_sleeps() {
        let mut spinner = Spinner::default();
        assert!(spinner.stays_awake(Time::ZERO, Some(Work::Events)));
        assert!(!spinner.stays_awake(Time::ZERO + WINDOW, None));
        assert!(!spinner.stays_awake(Time::ZERO + WINDOW * 2, None));
    }
}
