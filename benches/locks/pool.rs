//! Starts workers, and keeps the JVMs between runs so that each warms up only once.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::libraries::{Library, Peer};
use crate::process::Worker;
use crate::warm_up;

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
        let files = Peer::ALL.map(|peer| self.read_build_file(peer, "versions"));
        files.into_iter().flatten().collect()
    }

    fn read_build_file(&self, peer: Peer, extension: &str) -> Option<String> {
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
        if let Some(reason) = self.read_build_file(peer, "missing") {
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
