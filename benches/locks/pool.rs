//! Worker processes, and the driver's side of the line protocol.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};

use crate::libraries::{LIBRARIES, Library, Peer};

/// How long a worker may take beyond the length of its load. A Redisson waiter that misses a
/// release sleeps out the 30 s TTL, which should count as a long wait and not as a failure.
pub const PATIENCE: Duration = Duration::from_secs(40);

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

/// The arguments of `cycle`.
pub struct Cycle<'a> {
    pub name: &'a str,
    pub tasks: usize,
    pub start: SystemTime,
    pub length: Duration,
    pub work: Duration,
    pub pause: Duration,
    pub counter: Option<&'a str>,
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
        let counter = self.counter.unwrap_or_default();
        Ok(format!(
            "cycle {} {} {times} {counter}",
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
            Err(RecvTimeoutError::Timeout) => bail!("did not finish in {within:.0?}"),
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

    pub fn open(&mut self, library: &Library, url: &str, ttl: Option<Duration>) -> Result<()> {
        let ttl = ttl.unwrap_or_default().as_micros();
        self.ask(&format!("open {} {url} {ttl}", library.name))?;
        Ok(())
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

/// Starts workers, and keeps them between runs so that each JVM warms up only once.
pub struct Pool {
    directory: Option<PathBuf>,
    warm_up: Duration,
    resting: HashMap<Option<Peer>, Vec<Worker>>,
}

impl Pool {
    pub fn new(directory: Option<PathBuf>, warm_up: Duration) -> Self {
        Self {
            directory,
            warm_up,
            resting: HashMap::new(),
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

    /// A warm worker with no client open. `url` serves to warm up a new one.
    pub fn take(&mut self, library: &Library, url: &str) -> Result<Worker> {
        if let Some(worker) = self.resting.entry(library.peer).or_default().pop() {
            return Ok(worker);
        }
        let mut worker = self.fresh(library)?;
        if library.peer == Some(Peer::Redisson) {
            self.warm(&mut worker, url).context("warming up")?;
        }
        Ok(worker)
    }

    pub fn give_back(&mut self, library: &Library, mut worker: Worker) -> Result<()> {
        worker.ask("close")?;
        self.resting.entry(library.peer).or_default().push(worker);
        Ok(())
    }

    /// Repeats [`exercise`] until the JVM's compiler has all but stopped, or the time is up.
    fn warm(&self, worker: &mut Worker, url: &str) -> Result<()> {
        let started = Instant::now();
        loop {
            let (began, before) = (Instant::now(), worker.ask("jit")?.get("us")?);
            exercise(worker, url)?;
            let compiling = (worker.ask("jit")?.get("us")? - before) / 1e6;
            let share = compiling / began.elapsed().as_secs_f64();
            let took = started.elapsed();
            eprintln!(
                "JVM warm-up: {took:.0?}, compiling {:.0}% of the time",
                share * 100.0
            );
            if share < 0.2 || took >= self.warm_up {
                return Ok(());
            }
        }
    }
}

/// Takes a JVM through every path that a run will take, so that none is compiled late.
fn exercise(worker: &mut Worker, url: &str) -> Result<()> {
    let counter = tempfile::NamedTempFile::new()?;
    counter.as_file().set_len(8)?;
    let in_jvm = |library: &&Library| library.peer == Some(Peer::Redisson);
    for library in LIBRARIES.iter().filter(in_jvm) {
        // A short TTL, so that a waiter that misses a release soon looks again.
        worker.open(library, url, Some(Duration::from_secs(1)))?;
        for counter in [None, counter.path().to_str()] {
            let cycle = Cycle {
                name: "warm-up",
                tasks: 4,
                start: SystemTime::now(),
                length: Duration::from_millis(400),
                work: Duration::ZERO,
                pause: Duration::from_micros(counter.map_or(0, |_| 100)),
                counter,
            };
            worker.ask(&cycle.command()?).context(library.name)?;
        }
        worker.ask("close")?;
    }
    Ok(())
}
