//! A second process, which ends the job when the wrapper cannot.
//!
//! It is this same program under another name, in a process group of its own, so that neither the
//! terminal nor `killall leasehold` reaches it. It reads each [`KillSchedule`] from a socket. If
//! that closes, the wrapper has died. If none comes in time, the wrapper is stopped or stuck.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal, killpg};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

use crate::exit::Failure;
use crate::kill;

const NAME: &str = "lease-keeper";
/// A timeout stands still while the machine is suspended, so the clock is read at least this often.
const MAX_SLEEP: Duration = Duration::from_millis(250);

/// The time on a clock that both processes share, and that counts suspend as the lease's does.
pub fn now() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the clock exists").into()
}

/// When to signal which group, unless a newer one follows. The times are [`now`]'s, since a
/// duration would grow stale if its sender were stopped before it was sent.
#[derive(Clone, Copy)]
pub struct KillSchedule {
    pub group: Pid,
    pub terminate_at: Duration,
    pub kill_at: Duration,
}

type Packet = [[u8; 8]; 3];

impl KillSchedule {
    /// This is safe between `fork` and `exec`.
    pub fn send(self, mut socket: &UnixStream) -> io::Result<()> {
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let group = self.group.as_raw() as u64;
        let packet = [group, micros(self.terminate_at), micros(self.kill_at)];
        socket.write_all(packet.map(u64::to_ne_bytes).as_flattened())
    }

    fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut packet = Packet::default();
        socket.read_exact(packet.as_flattened_mut())?;
        let [group, terminate_at, kill_at] = packet.map(u64::from_ne_bytes);
        Ok(Self {
            group: Pid::from_raw(group as i32),
            terminate_at: Duration::from_micros(terminate_at),
            kill_at: Duration::from_micros(kill_at),
        })
    }
}

/// The wrapper's end. Dropping it kills the keeper.
pub struct Keeper {
    process: Child,
    socket: UnixStream,
}

impl Keeper {
    pub fn start() -> Result<Self, Failure> {
        Self::spawn().map_err(|error| Failure::system("cannot start the job's keeper", error))
    }

    fn spawn() -> io::Result<Self> {
        let (socket, its_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let process = Command::new(std::env::current_exe()?)
            .arg0(NAME)
            .process_group(0)
            .stdin(OwnedFd::from(its_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, socket })
    }

    pub fn socket(&self) -> &UnixStream {
        &self.socket
    }

    /// Replaces it if it has been killed.
    pub fn restart_if_dead(&mut self) -> Result<(), Failure> {
        if self.has_exited() {
            *self = Self::start()?;
        }
        Ok(())
    }

    /// Sends the schedule to this keeper or, if it no longer reads, to a new one.
    pub fn send(&mut self, schedule: KillSchedule) -> Result<(), Failure> {
        if schedule.send(&self.socket).is_err() {
            *self = Self::start()?;
            (schedule.send(&self.socket))
                .map_err(|error| Failure::system("cannot reach the job's keeper", error))?;
        }
        Ok(())
    }

    /// Whether it has begun to end the job. It says so once.
    pub fn has_fired(&self) -> bool {
        matches!((&self.socket).read(&mut [0]), Ok(1))
    }

    /// Whether it has exited, reaped or not.
    fn has_exited(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if !self.has_exited() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// The keeper's `main`.
pub fn serve() -> ExitCode {
    // A service manager signals every process at once, and the job may take its time to stop.
    let _ = SigSet::all().thread_block();
    #[cfg(target_os = "linux")]
    let _ = std::ffi::CString::new(NAME).map(|name| nix::sys::prctl::set_name(&name));

    let socket = io::stdin().as_fd().try_clone_to_owned();
    if let Ok(socket) = socket.map(UnixStream::from)
        && let Ok(schedule) = KillSchedule::receive(&socket)
    {
        watch(&socket, schedule);
        let _ = killpg(schedule.group, Signal::SIGKILL);
    }
    ExitCode::SUCCESS
}

/// Returns when the job is to be killed.
fn watch(mut socket: &UnixStream, mut schedule: KillSchedule) {
    let mut has_fired = false;
    loop {
        // Even when this schedule is overdue, a newer one may be waiting.
        let due = schedule.terminate_at.min(schedule.kill_at);
        let wait = due.saturating_sub(now());
        let _ = socket.set_read_timeout(Some(wait.clamp(Duration::from_micros(1), MAX_SLEEP)));
        match KillSchedule::receive(socket) {
            Ok(_) if has_fired => {}
            Ok(newer) => {
                schedule = newer;
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return,
        }
        let now = now();
        if now >= due && !has_fired {
            has_fired = true;
            let _ = socket.write(&[1]);
        }
        if now >= schedule.kill_at {
            return;
        }
        if now >= schedule.terminate_at {
            schedule.terminate_at = Duration::MAX;
            kill::terminate(schedule.group);
        }
    }
}
