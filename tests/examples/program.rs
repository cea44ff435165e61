//! Building an example, running it, and waiting for what it does.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

/// Reached only when a test is about to fail, so it can be generous.
const PATIENCE: Duration = Duration::from_secs(60);

/// The command for an example, built from the current source.
///
/// `cargo test --test examples` builds no example, so whatever is in `target` may be stale. The
/// features are those of `scripts/test`, after which this has nothing to compile.
pub fn example(name: &str) -> Command {
    // Some build scripts watch what cargo tells a test about its package. Passed on, that would
    // rebuild them and all that depends on them, the running tests included.
    let about_us = ["CARGO_PKG_", "CARGO_MANIFEST_"];
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let built = names
        .filter(|name| about_us.iter().any(|start| name.starts_with(start)))
        .fold(escargot::CargoBuild::new(), |build, name| {
            build.env_remove(name)
        })
        .manifest_path(env!("CARGO_MANIFEST_PATH"))
        .example(name)
        .all_features()
        .current_release()
        .run()
        .unwrap_or_else(|error| panic!("cannot build the example {name}: {error}"));
    let mut command = Command::new(built.path());
    command.env_remove("REDIS_URL");
    command
}

/// Polls `probe` until it has an answer.
pub async fn wait_for<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = probe().await {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

/// The keys on a server that match a pattern.
pub fn keys(server: &leasehold::testing::Server, pattern: &str) -> Vec<String> {
    let mut redis = redis::Client::open(server.url()).unwrap();
    redis::cmd("KEYS").arg(pattern).query(&mut redis).unwrap()
}

/// A running example. It is killed on drop, and what it printed is shown if the test fails.
pub struct Program {
    child: Child,
    output: NamedTempFile,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let output = NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(output.as_file().try_clone().unwrap())
            .stderr(output.as_file().try_clone().unwrap())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { child, output }
    }

    /// All that it has printed so far, on either stream.
    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    /// Waits for a whole line that contains `text`, and returns the rest of that line.
    pub async fn says(&self, text: &str) -> String {
        wait_for(&format!("the program to say {text:?}"), async || {
            let output = self.output();
            let (rest, _) = output.split_once(text)?.1.split_once('\n')?;
            Some(rest.to_owned())
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        let id = self.child.id().expect("the program is running");
        kill_process(Pid::from_raw(id.cast_signed()).unwrap(), signal).unwrap();
    }

    pub async fn succeeds(&mut self) {
        let status = self.exit().await;
        assert!(status.success(), "the program failed: {status}");
    }

    pub async fn fails_with(&mut self, message: &str) {
        assert_eq!(self.exit().await.code(), Some(1));
        assert!(self.output().contains(message), "expected {message:?}");
    }

    async fn exit(&mut self) -> ExitStatus {
        wait_for("the program to exit", async || {
            self.child.try_wait().unwrap()
        })
        .await
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        println!("A program printed:\n{}", self.output());
    }
}
