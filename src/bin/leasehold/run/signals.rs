//! Catching signals.

use std::future::poll_fn;
use std::task::Poll;

use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{self, SignalKind};

use crate::exit::Failure;
use crate::kill::is_ignored;

/// Those that end the wait. Once the job runs, they are forwarded.
pub const FATAL: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Default)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches these from now on. One that was ignored, as under `nohup`, is left so, for the job too.
    pub fn catch(&mut self, signals: &[Signal]) -> Result<(), Failure> {
        for &signal in signals {
            if !is_ignored(signal) || matches!(signal, SIGCHLD | SIGCONT) {
                let stream = unix::signal(SignalKind::from_raw(signal as i32))
                    .map_err(|error| Failure::system("cannot catch signals", error))?;
                self.0.push((signal, stream));
            }
        }
        Ok(())
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let mut streams = self.0.iter_mut();
            let ready =
                streams.find_map(|(signal, it)| it.poll_recv(cx).is_ready().then_some(*signal));
            ready.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
