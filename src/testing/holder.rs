//! A child process to kill and freeze.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::process::ChildProcess;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A process that takes locks, for a test to kill or freeze.
///
/// Get one from a closure with [`Program::spawn`](super::Program::spawn), or from any command with
/// [`Holder::spawn`]. It is killed when this value is dropped, and when the test process dies.
///
/// Signals also reach the processes that it starts, if they stay in its process group. A command
/// that starts a group of its own, as `timeout` does, outlives a test process that is killed.
#[derive(Debug)]
pub struct Holder {
    process: ChildProcess,
    lines: Receiver<String>,
}

impl Holder {
    /// Starts `command`, with no standard input. Its standard output goes to
    /// [`wait_for`](Self::wait_for).
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (output, input) = io::pipe()?;
        let process = ChildProcess::spawn(command.stdin(Stdio::null()).stdout(input))?;
        let (sender, lines) = mpsc::channel();
        // Read all along, so that a full pipe never stops the child.
        thread::Builder::new()
            .name("leasehold-holder".into())
            .spawn(|| forward(output, sender))?;
        Ok(Self { process, lines })
    }

    /// Blocks until the process prints a line that starts with `prefix`, and returns the rest of
    /// that line, trimmed. Lines before it are skipped.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::UnexpectedEof`] if the process ends first, and [`io::ErrorKind::TimedOut`]
    /// after a minute. Both quote the skipped lines.
    pub fn wait_for(&mut self, prefix: &str) -> io::Result<String> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let mut skipped = Vec::new();
        let (kind, what) = loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.lines.recv_timeout(left) {
                Ok(line) => match line.strip_prefix(prefix) {
                    Some(rest) => return Ok(rest.trim().to_owned()),
                    None if !left.is_zero() => skipped.push(line),
                    None => break (io::ErrorKind::TimedOut, "ran for a minute"),
                },
                Err(RecvTimeoutError::Timeout) => {
                    break (io::ErrorKind::TimedOut, "ran for a minute");
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break (io::ErrorKind::UnexpectedEof, "ended");
                }
            }
        };
        let message =
            format!("the holder {what} without printing {prefix:?}; it printed {skipped:?}");
        Err(io::Error::new(kind, message))
    }

    /// Kills the process with `SIGKILL`, so that it releases nothing. Returns once it is gone.
    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()
    }

    /// Stops the process with `SIGSTOP`, watchdog and all. Returns once it has stopped.
    pub fn freeze(&self) -> io::Result<()> {
        self.process.freeze()
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) -> io::Result<()> {
        self.process.thaw()
    }
}

fn forward(output: PipeReader, lines: Sender<String>) {
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let _ = lines.send(String::from_utf8_lossy(&line).into_owned());
    }
}
