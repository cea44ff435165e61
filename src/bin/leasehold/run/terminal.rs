//! The controlling terminal, if there is one, and which process group is in its foreground.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use crate::exit::Exit;
use crate::kill::SignalScope;

pub struct Terminal(Option<File>);

impl Terminal {
    pub fn open() -> Self {
        // Otherwise taking the terminal back, or writing to it, could stop this process.
        let _ = SigSet::from(Signal::SIGTTOU).thread_block();
        Self(File::open("/dev/tty").ok())
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.as_ref().map(File::try_clone).transpose().map(Self)
    }

    fn foreground(&self) -> Option<Pid> {
        tcgetpgrp(self.0.as_ref()?).ok()
    }

    pub fn is_foreground(&self, group: Pid) -> bool {
        self.foreground() == Some(group)
    }

    pub fn is_ours(&self) -> bool {
        self.is_foreground(getpgrp())
    }

    pub fn is_in_background(&self) -> bool {
        self.foreground().is_some_and(|group| group != getpgrp())
    }

    /// Whether the job should have the foreground before it asks. In a pipeline it should not: a
    /// pager at the other end needs the terminal more.
    pub fn is_interactive(&self) -> bool {
        self.is_ours() && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// Its settings, unless they may be those of a shell's prompt or of a pager.
    pub fn modes(&self) -> Option<Termios> {
        tcgetattr(self.0.as_ref().filter(|_| self.is_interactive())?).ok()
    }

    pub fn restore(&self, modes: &Termios) {
        if let Some(terminal) = &self.0 {
            let _ = tcsetattr(terminal, SetArg::TCSANOW, modes);
        }
    }

    /// This is safe between `fork` and `exec`.
    pub fn give_to(&self, group: Pid) {
        if let Some(terminal) = &self.0 {
            let _ = tcsetpgrp(terminal, group);
        }
    }

    /// Says whether the group had it.
    pub fn take_from(&self, group: Pid) -> bool {
        let had_it = self.is_foreground(group);
        if had_it {
            self.give_to(getpgrp());
        }
        had_it
    }

    /// How to end after a signal has ended the wait or the job.
    pub fn exit_for_signal(&self, signal: i32, scope: SignalScope) -> Exit {
        match signal == Signal::SIGINT as i32 && self.is_ours() {
            true => Exit::Interrupted(scope),
            false => Exit::of_signal(signal),
        }
    }
}
