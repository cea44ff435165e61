//! A second process, which ends the job when the wrapper cannot.
//!
//! It is this same program under another name, in a process group of its own, so that neither the
//! terminal nor `killall leasehold` reaches it. It reads [`Orders`] from a socket. If that closes,
//! the wrapper has died. If no new orders come in time, the wrapper is stopped or stuck.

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

const NAME: &str = "lease-keeper";
/// A timeout stands still while the machine is suspended, so the clock is read at least this often.
const NAP: Duration = Duration::from_millis(250);

/// The time on a clock that both processes share, and that counts suspend as the lease's does.
pub fn now() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).expect("the clock exists").into()
}

/// When to signal which group, unless other orders follow. The times are [`now`]'s, since a
/// duration would grow stale if its sender were stopped before it was sent.
#[derive(Clone, Copy)]
pub struct Orders {
    pub group: Pid,
    pub terminate_at: Duration,
    pub kill_at: Duration,
}

type Packet = [[u8; 8]; 3];

impl Orders {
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

/// The wrapper's end. Dropping it dismisses the keeper.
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
    pub fn revive(&mut self) -> Result<(), Failure> {
        if self.is_lost() {
            *self = Self::start()?;
        }
        Ok(())
    }

    /// Gives the orders to this keeper or, if it no longer reads them, to a new one.
    pub fn tell(&mut self, orders: Orders) -> Result<(), Failure> {
        if orders.send(&self.socket).is_err() {
            *self = Self::start()?;
            (orders.send(&self.socket))
                .map_err(|error| Failure::system("cannot reach the job's keeper", error))?;
        }
        Ok(())
    }

    /// Whether it has begun to end the job. It says so once.
    pub fn has_struck(&self) -> bool {
        matches!((&self.socket).read(&mut [0]), Ok(1))
    }

    /// Whether it has exited, reaped or not.
    fn is_lost(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if !self.is_lost() {
            let _ = self.process.kill();
            let _ = self.process.wait();
        }
    }
}

pub fn is_this_process() -> bool {
    std::env::args_os().next().is_some_and(|name| name == NAME)
}

/// The keeper's whole life.
pub fn serve() -> ExitCode {
    // A service manager signals every process at once, and the job may take its time to stop.
    let _ = SigSet::all().thread_block();
    #[cfg(target_os = "linux")]
    let _ = std::ffi::CString::new(NAME).map(|name| nix::sys::prctl::set_name(&name));

    let socket = io::stdin().as_fd().try_clone_to_owned();
    if let Ok(socket) = socket.map(UnixStream::from)
        && let Ok(orders) = Orders::receive(&socket)
    {
        watch(&socket, orders);
        let _ = killpg(orders.group, Signal::SIGKILL);
    }
    ExitCode::SUCCESS
}

/// Returns when the job is to be killed.
fn watch(mut socket: &UnixStream, mut orders: Orders) {
    let mut has_struck = false;
    loop {
        // Even when these orders are overdue, newer ones may be waiting.
        let wait = orders
            .terminate_at
            .min(orders.kill_at)
            .saturating_sub(now());
        let _ = socket.set_read_timeout(Some(wait.clamp(Duration::from_micros(1), NAP)));
        match Orders::receive(socket) {
            Ok(_) if has_struck => {}
            Ok(newer) => {
                orders = newer;
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return,
        }
        let now = now();
        if now >= orders.terminate_at.min(orders.kill_at) && !has_struck {
            has_struck = true;
            let _ = socket.write(&[1]);
        }
        if now >= orders.kill_at {
            return;
        }
        if now >= orders.terminate_at {
            orders.terminate_at = Duration::MAX;
            super::job::terminate(orders.group);
        }
    }
}
