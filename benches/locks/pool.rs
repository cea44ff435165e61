//! Worker processes, and the driver's side of the line protocol.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use crate::libraries::{Kind, Library, Peer};
use crate::servers::Address;
use crate::warm_up;

/// How long a worker may take beyond the length of its load.
pub const PATIENCE: Duration = Duration::from_secs(15);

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
pub struct Cycle<'a> {
    pub name: &'a str,
    pub tasks: usize,
    pub start: SystemTime,
    pub length: Duration,
    pub work: Duration,
    pub pause: Duration,
    pub witness: Option<&'a Path>,
}

impl Cycle<'_> {
    pub fn command(&self) -> Result<String> {
        let times = [
            self.start.duration_since(UNIX_EPOCH)?,
            self.length,
            self.work,
            self.pause,
        ];
        let times = times.map(|time| time.as_micros().to_string()).join(" ");
        let witness = self.witness.unwrap_or(Path::new("")).display();
        Ok(format!(
            "cycle {} {} {times} {witness}",
            self.name, self.tasks
        ))
    }
}

impl Worker {
    fn spawn(mut command: Command) -> Result<Self> {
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

    pub fn tell(&mut self, command: &str) {
        // If the worker has ended, `answer` finds its last words.
        let _ = self.commands.write_all(format!("{command}\n").as_bytes());
    }

    pub fn answer(&mut self, within: Duration) -> Result<Answer> {
        let (line, arrived) = match self.lines.recv_timeout(within) {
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
        self.tell(command);
        self.answer(PATIENCE)
    }

    pub fn open(
        &mut self,
        library: &str,
        kind: Kind,
        at: &Address,
        ttl: Option<Duration>,
    ) -> Result<()> {
        let (ttl, kind) = (ttl.unwrap_or_default().as_micros(), kind.words());
        let Address { url, replicas, .. } = at;
        let certificate = at.certificate.as_deref().unwrap_or(Path::new("")).display();
        self.ask(&format!(
            "open {library} {url} {ttl} {kind} {replicas} {certificate}"
        ))?;
        Ok(())
    }

    /// Has a JVM drop its client, whatever it is doing, and skips what it still had to say.
    pub fn close(&mut self) -> Result<()> {
        self.tell("close");
        while self.lines.recv_timeout(PATIENCE)?.0 != "closed" {}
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
    workers.iter_mut().for_each(|worker| worker.tell(command));
    let deadline = Instant::now() + length + PATIENCE;
    let left = || deadline.saturating_duration_since(Instant::now());
    workers
        .iter_mut()
        .map(|worker| worker.answer(left()))
        .collect()
}

/// Starts workers, and keeps the JVMs between runs so that each warms up only once.
pub struct Pool {
    directory: Option<PathBuf>,
    pub warm_up: Duration,
    /// The last is the one that has run most.
    jvms: Vec<Worker>,
}

impl Pool {
    pub fn new(directory: Option<PathBuf>, warm_up: Duration) -> Self {
        Self {
            directory,
            warm_up,
            jvms: Vec::new(),
        }
    }

    /// What `benches/compare` built, one version a line.
    pub fn versions(&self) -> String {
        let notes = Peer::ALL.map(|peer| self.note(peer, "versions"));
        notes.into_iter().flatten().collect()
    }

    fn note(&self, peer: Peer, extension: &str) -> Option<String> {
        let path = self.directory.as_ref()?.join(peer.file_name());
        fs::read_to_string(path.with_extension(extension)).ok()
    }

    /// A new process, for runs that measure its memory or kill it.
    pub fn fresh(&self, library: &Library) -> Result<Worker> {
        let Some(peer) = library.peer else {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("--worker");
            return Worker::spawn(command);
        };
        if let Some(reason) = self.note(peer, "missing") {
            bail!("not run: {}", reason.trim());
        }
        let directory = self.directory.as_ref().context("the peers are not built")?;
        let path = directory.join(peer.file_name());
        if peer != Peer::Redisson {
            return Worker::spawn(Command::new(path));
        }
        let classes = std::env::join_paths([path.join("classes"), path.join("dependency/*")])?;
        let mut command = Command::new("java");
        command.arg("-cp").arg(classes).arg("Worker");
        Worker::spawn(command)
    }

    /// A warm worker with no client open.
    pub fn take(&mut self, library: &Library) -> Result<Worker> {
        if !library.is_java() {
            return self.fresh(library);
        }
        if let Some(jvm) = self.jvms.pop() {
            return Ok(jvm);
        }
        let mut jvm = self.fresh(library)?;
        warm_up::new_jvm(&mut jvm, self.warm_up).context("warming up")?;
        Ok(jvm)
    }

    /// Keeps each JVM that still answers, also after a failed run, and ends the other workers.
    pub fn give_back(&mut self, library: &Library, workers: Vec<Worker>) {
        for mut worker in workers.into_iter().rev() {
            if library.is_java() && worker.close().is_ok() {
                self.jvms.push(worker);
            }
        }
    }
}
