//! A server's process, its directory and its port.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::net::TcpSocket;

/// The servers refuse to run as root, so root runs them as this user and group.
const NOBODY: u32 = 65534;
/// Runs a server until its input closes, which happens however the test process ends. It removes
/// the directory too, since a server that is kept in a `static` is never dropped.
const SUPERVISOR: &str = r#"signal=$1 home=$2; shift 2
    "$@" & read -r _; kill -s "$signal" $!; wait; rm -rf "$home""#;
/// Several servers may be starting at once on a loaded machine.
const START_LIMIT: Duration = Duration::from_secs(90);

pub struct Daemon {
    supervisor: Option<Child>,
    home: TempDir,
    pub port: u16,
    /// Bound but not listening, which on Linux keeps the port from everyone but the server.
    _reservation: Option<TcpSocket>,
}

impl Daemon {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        if rustix::process::geteuid().is_root() {
            chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self {
            supervisor: None,
            home,
            port: socket.local_addr().unwrap().port(),
            _reservation: cfg!(target_os = "linux").then_some(socket),
        }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// A command that runs as the server's user, in its directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.home()).env("TMPDIR", self.home());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Starts the server, which `stop_signal` ends at once, and waits until `probe` succeeds.
    pub fn start(&mut self, server: &Command, stop_signal: &str, probe: &mut Command) {
        let log = File::create(self.home().join("log")).unwrap();
        let mut supervisor = self.command("sh");
        supervisor.args(["-c", SUPERVISOR, "sh", stop_signal]);
        supervisor.arg(self.home());
        supervisor.arg(server.get_program()).args(server.get_args());
        supervisor.stdin(Stdio::piped()).stdout(Stdio::null());
        self.supervisor = Some(supervisor.stderr(log).spawn().unwrap());

        let started = Instant::now();
        while let Err(error) = run(probe) {
            let is_late = started.elapsed() > START_LIMIT;
            assert!(!is_late, "{server:?} did not start: {error}");
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    pub fn log(&self) -> String {
        let log = fs::read(self.home().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("The server on port {} logged:\n{}", self.port, self.log());
        }
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.as_mut().map(Child::wait);
    }
}

/// What the command printed, or its complaint if it failed.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = (command.output()).unwrap_or_else(|it| panic!("cannot run {command:?}: {it}"));
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stderr)),
    }
}

/// The first of the `programs` that is in the directory that `variable` names, if it is set.
/// Otherwise it is looked for in `usual` and on `PATH`.
pub fn find(programs: &[&str], variable: &str, usual: impl Iterator<Item = PathBuf>) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = match std::env::var_os(variable) {
        Some(directory) => vec![directory.into()],
        None => Vec::from_iter(usual.chain(std::env::split_paths(&path))),
    };
    let places = |program| directories.iter().map(move |it| it.join(program));
    let found = programs.iter().flat_map(places).find(|it| it.is_file());
    found.unwrap_or_else(|| panic!("{} is not installed: scripts/test installs it", programs[0]))
}
