//! Running a closure in a child process.
//!
//! A closure cannot be sent to another process, and a process with threads cannot safely fork. So
//! the child is this executable again, told to run only the current test and to turn off at the
//! place where the closure is defined.

use std::error::Error;
use std::io::Write;
use std::panic::Location;
use std::process::{self, Command};
use std::{array, env, io, thread};

use tokio::runtime::Builder;

use super::Holder;

/// Set in a child, to the location in the source of the program that it is to run.
const LOCATION_VARIABLE: &str = "LEASEHOLD_TEST_PROGRAM";
const STARTED: &str = "leasehold: the program has started";

/// An async closure that can be started as a child process, with `N` strings as its arguments.
///
/// **Define it first**, at the top of a test or of `main`. The child runs the same test or `main`
/// from its beginning, so anything above the definition happens again in each child.
///
/// ```
/// use leasehold::testing::Program;
///
/// let greeter = Program::new(async |[name]| {
///     println!("hello {name}");
///     Ok(())
/// });
/// let mut child = greeter.spawn(["world"])?;
/// assert_eq!(child.wait_for("hello")?, "world");
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Program<const N: usize> {
    location: String,
    /// The standard test harness names each test's thread after the test.
    thread: Option<String>,
}

impl<const N: usize> Program<N> {
    /// Defines a program. Call it on the thread that the test or `main` started on.
    ///
    /// In the test, this returns at once and does not call `main`. In a child, it runs `main` on a
    /// new single-threaded runtime and then exits, printing the error if there is one.
    ///
    /// Programs are told apart by the place of this call, so one call in a loop is one program.
    #[track_caller]
    pub fn new(main: impl AsyncFnOnce([String; N]) -> Result<(), Box<dyn Error>> + Send) -> Self {
        let location = Location::caller().to_string();
        if env::var(LOCATION_VARIABLE).is_ok_and(|wanted| wanted == location) {
            // On a new thread, because this one may be inside a runtime already.
            let succeeded = thread::scope(|scope| {
                let run = || run(main).map_err(|error| eprintln!("{location}: {error}"));
                matches!(scope.spawn(run).join(), Ok(Ok(())))
            });
            let _ = io::stdout().flush();
            process::exit(i32::from(!succeeded));
        }
        Self {
            location,
            thread: thread::current().name().map(str::to_owned),
        }
    }

    /// Starts the program in a new process, and returns once its closure is about to run.
    pub fn spawn(&self, args: [&str; N]) -> io::Result<Holder> {
        let misplaced = |cause: &str| {
            io::Error::other(format!(
                "cannot start the program at {}: {cause}; call `Program::new` at the top of the \
                 test or of `main`, on its own thread",
                self.location
            ))
        };
        if env::var_os(LOCATION_VARIABLE).is_some() {
            return Err(misplaced("a child would start children of its own"));
        }
        let mut command = Command::new(env::current_exe()?);
        match self.thread.as_deref() {
            Some("main") => command.args(env::args_os().skip(1)),
            Some(test) => command.args([test, "--exact", "--nocapture", "--include-ignored"]),
            None => return Err(misplaced("it was defined on a thread without a name")),
        };
        command.env(LOCATION_VARIABLE, &self.location);
        command.envs((0..).map(arg_variable).zip(args));
        let mut holder = Holder::spawn(command)?;
        let started = holder.wait_for(STARTED);
        started.map_err(|error| misplaced(&error.to_string()))?;
        Ok(holder)
    }
}

fn run<const N: usize>(
    main: impl AsyncFnOnce([String; N]) -> Result<(), Box<dyn Error>>,
) -> Result<(), Box<dyn Error>> {
    let args = array::from_fn(|index| env::var(arg_variable(index)).unwrap_or_default());
    let runtime = Builder::new_current_thread().enable_all().build()?;
    // The harness may have left its line unfinished.
    println!("\n{STARTED}");
    runtime.block_on(main(args))
}

fn arg_variable(index: usize) -> String {
    format!("{LOCATION_VARIABLE}_{index}")
}
