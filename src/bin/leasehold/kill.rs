//! Sending signals, to the job and to this process.

use nix::sys::signal::SigHandler::{self, SigDfl, SigIgn};
use nix::sys::signal::{SaFlags, SigAction, SigSet, Signal, killpg, raise, sigaction};
use nix::unistd::{Pid, getpgrp};

/// Asks a group to end. A stopped process has to be woken to hear it.
pub fn terminate(group: Pid) {
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        let _ = killpg(group, signal);
    }
}

/// Who is to get a signal.
#[derive(Clone, Copy)]
pub enum SignalScope {
    Process,
    /// The script or pipeline that this process is part of too. The terminal would have signalled
    /// them, had the job not been in the foreground in their place.
    Group,
}

/// Dies or stops as if the signal were not caught. After a stop, this returns when continued.
pub fn raise_uncaught(signal: Signal, scope: SignalScope) {
    with_handler(signal, SigDfl, || {
        let _ = match scope {
            SignalScope::Process => raise(signal),
            SignalScope::Group => killpg(getpgrp(), signal),
        };
    });
}

pub fn is_ignored(signal: Signal) -> bool {
    matches!(with_handler(signal, SigIgn, || ()), Some(SigIgn))
}

/// Does `work` with `handler`, which is `SigIgn` or `SigDfl`, and gives the one that it restores.
#[allow(unsafe_code)]
fn with_handler(signal: Signal, handler: SigHandler, work: impl FnOnce()) -> Option<SigHandler> {
    let action = SigAction::new(handler, SaFlags::empty(), SigSet::empty());
    // SAFETY: neither action runs code of ours, and the old one is only put back, never called.
    let old = unsafe { sigaction(signal, &action) }.ok()?;
    work();
    // SAFETY: this is the action that was in place a moment ago.
    unsafe { sigaction(signal, &old) }.ok()?;
    Some(old.handler())
}
