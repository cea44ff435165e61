//! A child process that cannot outlive the test, unless it leaves its process group.
//!
//! 1. The child shares a process group with a monitor, which is started first.
//! 2. The monitor reads a pipe that only this process can write to. However this process ends,
//!    the pipe closes and the monitor kills the group, frozen or not.
//! 3. Signals go only to processes that have not been reaped, so never to a reused id.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use rustix::process::{kill_process, kill_process_group, waitid};

/// The kernel hangs up on an orphaned group that has a frozen member, and Redis survives that.
const MONITOR_SCRIPT: &str = "trap '' HUP; read -r line; kill -s KILL 0";

#[derive(Debug)]
pub(super) struct ChildProcess {
    child: Child,
    reaped: bool,
    monitor: Child,
}

impl ChildProcess {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        Self::spawn_monitored(command).map_err(|error| {
            let message = format!("cannot run {:?}: {error}", command.get_program());
            io::Error::new(error.kind(), message)
        })
    }

    fn spawn_monitored(command: &mut Command) -> io::Result<Self> {
        let mut monitor = Command::new("/bin/sh")
            .args(["-c", MONITOR_SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let group = Pid::from_child(&monitor).as_raw_nonzero().get();
        match command.process_group(group).spawn() {
            Ok(child) => Ok(Self {
                child,
                reaped: false,
                monitor,
            }),
            Err(error) => {
                // Waiting closes the pipe first, which ends the monitor.
                monitor.wait()?;
                Err(error)
            }
        }
    }

    pub(super) fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        let status = self.child.try_wait()?;
        self.reaped = status.is_some();
        Ok(status)
    }

    /// Returns once the process is gone.
    pub(super) fn kill(&mut self) -> io::Result<()> {
        if !self.reaped {
            self.signal(Signal::KILL)?;
            self.reaped = true;
            self.child.wait()?;
        }
        Ok(())
    }

    /// Returns once every thread of the child has stopped, which is some time after the signal.
    pub(super) fn freeze(&self) -> io::Result<()> {
        let pid = self.pid()?;
        // Alone at first: in `vfork` it cannot stop until its own child has run on.
        kill_process(pid, Signal::STOP)?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        match retry_on_intr(|| waitid(WaitId::Pid(pid), options))? {
            Some(status) if status.stopped() => {
                self.signal(Signal::STOP)?;
                Ok(kill_process(Pid::from_child(&self.monitor), Signal::CONT)?)
            }
            _ => Err(not_running()),
        }
    }

    pub(super) fn thaw(&self) -> io::Result<()> {
        self.signal(Signal::CONT)
    }

    /// Signals the child's children too: a server forks to save its data, and a holder may be
    /// started by a script.
    fn signal(&self, signal: Signal) -> io::Result<()> {
        let pid = self.pid()?;
        kill_process_group(Pid::from_child(&self.monitor), signal)?;
        // Only a child that has started a group of its own, as `timeout` does, has this one.
        let _ = kill_process_group(pid, signal);
        Ok(kill_process(pid, signal)?)
    }

    fn pid(&self) -> io::Result<Pid> {
        if self.reaped {
            return Err(not_running());
        }
        Ok(Pid::from_child(&self.child))
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = self.kill();
        let _ = self.monitor.wait();
    }
}

fn not_running() -> io::Error {
    io::Error::other("the process is not running: it has exited or was killed")
}
