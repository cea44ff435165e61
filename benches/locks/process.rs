//! A worker process, and the driver's side of the line protocol.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use crate::libraries::Kind;
use crate::servers::Address;

/// How long a worker may take beyond the length of its load.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

/// One worker process. It is killed on drop, and ends by itself when the driver dies.
pub struct Worker {
    process: Child,
    commands: ChildStdin,
    lines: Receiver<(String, Instant)>,
}

pub struct Answer {
    figures: String,
    pub arrived: Instant,
}

impl Answer {
    pub fn get(&self, figure: &str) -> Result<f64> {
        let mut pairs = self.figures.split(' ').filter_map(|w| w.split_once('='));
        let (_, value) = pairs
            .find(|(name, _)| *name == figure)
            .with_context(|| format!("no `{figure}` in the answer `{}`", self.figures))?;
        Ok(value.parse()?)
    }
}

/// One figure from every answer.
pub fn each(answers: &[Answer], figure: &str) -> Result<std::vec::IntoIter<f64>> {
    let values = answers.iter().map(|answer| answer.get(figure));
    Ok(values.collect::<Result<Vec<_>>>()?.into_iter())
}

/// The arguments of `cycle`.
pub struct CycleCommand<'a> {
    pub name: &'a str,
    pub tasks: usize,
    pub start: SystemTime,
    pub length: Duration,
    pub work: Duration,
    pub pause: Duration,
    pub exclusion: Option<&'a Path>,
}

impl CycleCommand<'_> {
    pub fn command(&self) -> Result<String> {
        let times = [
            self.start.duration_since(UNIX_EPOCH)?,
            self.length,
            self.work,
            self.pause,
        ];
        let times = times.map(|time| time.as_micros().to_string()).join(" ");
        let exclusion = self.exclusion.unwrap_or(Path::new("")).display();
        Ok(format!(
            "cycle {} {} {times} {exclusion}",
            self.name, self.tasks
        ))
    }
}

impl Worker {
    pub fn spawn(mut command: Command) -> Result<Self> {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        let commands = process.stdin.take().context("no pipe to the worker")?;
        let output = process.stdout.take().context("no pipe from the worker")?;
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(output).lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send((line, Instant::now())))
        });
        Ok(Self {
            process,
            commands,
            lines,
        })
    }

    pub fn send(&mut self, command: &str) {
        // If the worker has ended, `answer` finds its error.
        let _ = self.commands.write_all(format!("{command}\n").as_bytes());
    }

    pub fn answer(&mut self, timeout: Duration) -> Result<Answer> {
        let (line, arrived) = match self.lines.recv_timeout(timeout) {
            Ok(received) => received,
            Err(RecvTimeoutError::Timeout) => bail!("did not finish in time"),
            Err(RecvTimeoutError::Disconnected) => bail!("the worker ended"),
        };
        match line.strip_prefix("ok") {
            Some(figures) => Ok(Answer {
                figures: figures.to_owned(),
                arrived,
            }),
            None => bail!("{line}"),
        }
    }

    pub fn ask(&mut self, command: &str) -> Result<Answer> {
        self.send(command);
        self.answer(ANSWER_TIMEOUT)
    }

    pub fn open(
        &mut self,
        library: &str,
        kind: Kind,
        at: &Address,
        ttl: Option<Duration>,
    ) -> Result<()> {
        let (ttl, kind) = (ttl.unwrap_or_default().as_micros(), kind.to_args());
        let Address { url, replicas, .. } = at;
        let certificate = at.certificate.as_deref().unwrap_or(Path::new("")).display();
        self.ask(&format!(
            "open {library} {url} {ttl} {kind} {replicas} {certificate}"
        ))?;
        Ok(())
    }

    /// Has a JVM drop its client, whatever it is doing, and skips what it still had to say.
    pub fn close(&mut self) -> Result<()> {
        self.send("close");
        while self.lines.recv_timeout(ANSWER_TIMEOUT)?.0 != "closed" {}
        Ok(())
    }

    /// The time that a JVM has spent compiling.
    pub fn jit_seconds(&mut self) -> Result<f64> {
        Ok(self.ask("jit")?.get("us")? / 1e6)
    }

    pub fn cpu_seconds(&mut self) -> Result<f64> {
        Ok(self.ask("cpu")?.get("us")? / 1e6)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Gives all the workers one command, and one deadline for their answers.
pub fn ask_all(workers: &mut [Worker], command: &str, length: Duration) -> Result<Vec<Answer>> {
    workers.iter_mut().for_each(|worker| worker.send(command));
    let deadline = Instant::now() + length + ANSWER_TIMEOUT;
    let left = || deadline.saturating_duration_since(Instant::now());
    workers
        .iter_mut()
        .map(|worker| worker.answer(left()))
        .collect()
}
