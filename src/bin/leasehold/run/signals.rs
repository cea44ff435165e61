//! Catching signals, and giving in to them.

use std::future::poll_fn;
use std::task::Poll;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, killpg, raise, sigaction};
use tokio::signal::unix::{self, SignalKind};

use crate::exit::Failure;

/// Those that end the wait. Once the job runs, they are passed on.
pub const FATAL: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

#[derive(Default)]
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches these from now on. One that was ignored, as under `nohup`, is left so, for the job too.
    pub fn catch(&mut self, signals: &[Signal]) -> Result<(), Failure> {
        for &signal in signals {
            let is_ignored = matches!(while_set(signal, true, || ()), Some(SigHandler::SigIgn));
            if !is_ignored || matches!(signal, SIGCHLD | SIGCONT) {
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

/// Who is to get a signal.
#[derive(Clone, Copy)]
pub enum Reach {
    Process,
    /// The script or pipeline that this process is part of too. The terminal would have signalled
    /// them, had the job not been in the foreground in their place.
    Group,
}

/// Dies or stops as if the signal were not caught. After a stop, this returns when continued.
pub fn suffer(signal: Signal, reach: Reach) {
    while_set(signal, false, || {
        let _ = match reach {
            Reach::Process => raise(signal),
            Reach::Group => killpg(nix::unistd::getpgrp(), signal),
        };
    });
}

/// Does `work` with the signal ignored or at its default, and gives the handler that it restores.
#[allow(unsafe_code)]
fn while_set(signal: Signal, ignored: bool, work: impl FnOnce()) -> Option<SigHandler> {
    let handler = match ignored {
        true => SigHandler::SigIgn,
        false => SigHandler::SigDfl,
    };
    let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    // SAFETY: neither action runs code of ours, and the old one is only put back, never called.
    let old = unsafe { sigaction(signal, &action) }.ok()?;
    work();
    // SAFETY: this is the action that was in place a moment ago.
    unsafe { sigaction(signal, &old) }.ok()?;
    Some(old.handler())
}
