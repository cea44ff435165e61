//! Decides when a caller waits for its own reply, while the client's thread looks at no socket.
//!
//! Waking a thread can take longer than a nearby server needs to answer. So once calls have come one
//! at a time and in quick succession, the client's thread *dozes*, and each caller blocks for its reply.
//! The first call after each doze leaves its reply to the thread again. That lets the thread hear its
//! other sockets, and the caller's runtime run its other tasks, whose calls then end the run.

use std::time::Duration;

use crate::time::Time;

/// The calls of a run are less than this apart, so only a nearby server can serve one.
/// An unoptimised build takes several times as long over each call.
const PACE: Duration = Duration::from_micros(if cfg!(debug_assertions) { 1000 } else { 250 });
const DOZE: Duration = Duration::from_millis(2);
/// How many calls make a run.
const RUN: u32 = 4;

#[derive(Default)]
pub(super) struct Doze {
    last_call: Time,
    run: u32,
    until: Option<Time>,
}

impl Doze {
    /// Takes note of a call that has the client to itself, and says how long it may wait for its reply.
    /// That ends just after the doze, since a timer that is not the soonest costs the system far less.
    pub(super) fn on_lone_call(&mut self, now: Time) -> Option<Duration> {
        let is_prompt = now < std::mem::replace(&mut self.last_call, now) + PACE;
        self.run = if is_prompt {
            self.run.saturating_add(1)
        } else {
            0
        };
        let until = self.until.filter(|&until| now < until && is_prompt)?;
        Some(until.since(now) + PACE)
    }

    pub(super) fn end_run(&mut self) {
        self.run = 0;
    }

    /// At the end of a turn of the thread: until when it is to doze. `wake` is its next timer, if it
    /// is owed no reply.
    pub(super) fn begin(&mut self, now: Time, wake: Option<Time>) -> Option<Time> {
        let is_running = self.run >= RUN && now < self.last_call + PACE;
        self.until = wake.filter(|_| is_running).map(|wake| wake.min(now + DOZE));
        self.until
    }

    /// Says whether the thread has to be roused.
    pub(super) fn interrupt(&mut self) -> bool {
        self.until.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 10,000 calls that wait for their reply, if each takes `trip`.
    fn share_that_waits(trip: Duration, overlap_every: u32) -> f64 {
        let (mut doze, mut waited) = (Doze::default(), 0);
        for call in 1..=10_000 {
            let now = Time::ZERO + trip * call;
            if call % overlap_every == 0 {
                doze.end_run();
            }
            match doze.on_lone_call(now) {
                Some(_) => waited += 1,
                None => _ = doze.begin(now + trip, Some(Time::NEVER)),
            }
        }
        f64::from(waited) / 10_000.0
    }

    #[test]
    fn only_a_run_of_quick_calls_waits_and_it_still_yields_now_and_then() {
        let quick = DOZE / 40;

        assert!((0.95..0.98).contains(&share_that_waits(quick, u32::MAX)));
        assert_eq!(share_that_waits(PACE, u32::MAX), 0.0);
        assert_eq!(share_that_waits(quick, RUN - 1), 0.0);
    }

    #[test]
    fn the_thread_dozes_neither_past_a_timer_nor_while_it_is_owed_a_reply() {
        let (mut doze, now) = (Doze::default(), Time::ZERO + DOZE);
        (0..=RUN).for_each(|_| _ = doze.on_lone_call(now));

        assert_eq!(doze.begin(now, Some(Time::NEVER)), Some(now + DOZE));
        assert_eq!(doze.begin(now, Some(now + DOZE / 2)), Some(now + DOZE / 2));
        assert_eq!(doze.begin(now, None), None);
        assert_eq!(doze.on_lone_call(now), None);
    }
}
