//! Runs the current test again in a process of its own, to play a part or to have it to itself.

use std::io::Read;
use std::process::{Command, Stdio};
use std::{env, io, process, thread};

use rustix::process::{Pid, Signal, kill_process};

const ARGUMENT: &str = "LEASEHOLD_TEST_CHILD";

/// The current test in a child process, where [`Child::argument`] tells it to play its other part.
pub struct Child(process::Child);

impl Child {
    pub fn start(argument: &str) -> Self {
        let test = thread::current();
        let child = Command::new(env::current_exe().expect("the test binary's path"))
            .args([
                "--exact",
                test.name().expect("a test's thread"),
                "--nocapture",
            ])
            .env(ARGUMENT, argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self(child.expect("start a child process"))
    }

    /// In a child, what its parent passed to [`Child::start`].
    pub fn argument() -> Option<String> {
        env::var(ARGUMENT).ok()
    }

    /// In a child, blocks until the parent calls [`Child::proceed`] or dies.
    pub fn wait_for_parent() {
        io::copy(&mut io::stdin(), &mut io::sink()).expect("read from the parent");
    }

    pub fn proceed(&mut self) {
        drop(self.0.stdin.take());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).expect("signal the child");
    }

    /// Waits for the child, and fails the test if the child failed.
    pub fn finish(mut self) {
        let mut report = String::new();
        let mut stdout = self.0.stdout.take().expect("piped");
        stdout
            .read_to_string(&mut report)
            .expect("read from the child");
        let status = self.0.wait().expect("wait for the child");
        assert!(
            status.success() && report.contains("running 1 test"),
            "{status}: {report}"
        );
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Both fail only if the child is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// For a test of something process-wide, such as threads, panics or logs. In the usual test
/// process it runs the test in a child and gives `true`. In that child it gives `false`.
pub fn ran_in_own_process() -> bool {
    let is_parent = Child::argument().is_none();
    if is_parent {
        Child::start("alone").finish();
    }
    is_parent
}
