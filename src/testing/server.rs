//! A private server process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{self, Path};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use tempfile::TempDir;

use super::port::Port;
use super::process::ChildProcess;

const BINARY_VARIABLE: &str = "LEASEHOLD_TEST_SERVER";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CONFIG: &str = "server.conf";
const LOG: &str = "server.log";
/// Changing one of these would hide the server, its data or its log from us.
const RESERVED: [&str; 5] = ["--port", "--dir", "--daemonize", "--logfile", "--loglevel"];
/// What a server and a Sentinel log once they have their ports and their data.
const READY: [&str; 2] = ["Ready to accept connections", "Sentinel ID is"];

/// A private Redis or Valkey server on a free loopback port.
///
/// The program is `$LEASEHOLD_TEST_SERVER` if that is set, or else `redis-server` or
/// `valkey-server` on `PATH`. It is killed when this value is dropped, and when the test process
/// dies. On Linux its port stays reserved while it is down.
///
/// ```
/// let mut server = leasehold::testing::Server::start()?;
/// let url = server.url();
/// server.kill()?;
/// server.restart()?;
/// assert_eq!(server.url(), url);
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Server {
    // First, so that it is gone before its port and directory are.
    process: ChildProcess,
    port: Port,
    dir: TempDir,
    args: Vec<String>,
}

impl Server {
    /// Starts an empty server, and returns once it answers.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::NotFound`] if no server is installed. If it exits, or is not ready within a
    /// minute, the error quotes its log.
    pub fn start() -> io::Result<Self> {
        Self::start_with(&[])
    }

    /// Like [`start`](Self::start), with more arguments for the server, such as
    /// `["--requirepass", "secret"]`, `["--cluster-enabled", "yes"]` or `["--sentinel"]`.
    ///
    /// # Errors
    ///
    /// Also [`io::ErrorKind::InvalidInput`] for `--port`, `--dir`, `--daemonize`, `--logfile` and
    /// `--loglevel`, which this type sets itself.
    pub fn start_with(args: &[&str]) -> io::Result<Self> {
        let given = |flag: &str| args.iter().any(|arg| arg.eq_ignore_ascii_case(flag));
        if let Some(flag) = RESERVED.into_iter().find(|flag| given(flag)) {
            let message = format!("a test server sets {flag} itself: leave it out");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let port = Port::reserve(given("--cluster-enabled"))?;
        let dir = TempDir::with_prefix("leasehold-")?;
        // The append-only file is written before each reply, so it survives a kill without fsync.
        let config = format!(
            "bind 127.0.0.1\nport {}\nsave \"\"\nappendonly yes\nappendfsync no\n",
            port.addr.port()
        );
        fs::write(dir.path().join(CONFIG), config)?;
        let args: Vec<_> = args.iter().map(|&arg| arg.to_owned()).collect();
        let process = launch(dir.path(), &args)?;
        Ok(Self {
            process,
            port,
            dir,
            args,
        })
    }

    /// `redis://127.0.0.1:PORT`, without credentials. Restarts do not change it.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    /// The address that the server listens on.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr
    }

    /// Kills the server with `SIGKILL`, if it is running, and returns once it is gone.
    pub fn kill(&mut self) -> io::Result<()> {
        self.process.kill()
    }

    /// Kills the server and starts it again with every write that it acknowledged. TTLs keep
    /// running while it is down. Returns once it answers.
    pub fn restart(&mut self) -> io::Result<()> {
        self.kill()?;
        self.process = launch(self.dir.path(), &self.args)?;
        Ok(())
    }

    /// Like [`restart`](Self::restart), but every key is lost. A cluster node keeps its identity.
    pub fn restart_empty(&mut self) -> io::Result<()> {
        self.kill()?;
        for entry in fs::read_dir(self.dir.path())? {
            let path = entry?.path();
            if path.is_dir() {
                fs::remove_dir_all(path)?;
            } else if matches!(path.extension(), Some(end) if end == "aof" || end == "rdb") {
                fs::remove_file(path)?;
            }
        }
        self.restart()
    }

    /// Stops the server with `SIGSTOP`, and returns once it has stopped. Its sockets stay open, and
    /// what they receive is run after [`thaw`](Self::thaw).
    pub fn freeze(&self) -> io::Result<()> {
        self.process.freeze()
    }

    /// Lets a frozen server go on.
    pub fn thaw(&self) -> io::Result<()> {
        self.process.thaw()
    }
}

/// Readiness is read from the server's own log. An answer on the port would need credentials, and
/// could come from another process.
fn launch(dir: &Path, args: &[String]) -> io::Result<ChildProcess> {
    let mut process = spawn(dir, args)?;
    let started = Instant::now();
    loop {
        let status = process.exit_status()?;
        let log = fs::read(dir.join(LOG))?;
        let log = String::from_utf8_lossy(&log);
        if let Some(status) = status {
            let message = format!("the test server did not start ({status}):\n{log}");
            return Err(io::Error::other(message));
        }
        if READY.iter().any(|line| log.contains(line)) {
            return Ok(process);
        }
        if started.elapsed() > START_TIMEOUT {
            let message = format!("the test server is not ready after {START_TIMEOUT:?}:\n{log}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn spawn(dir: &Path, args: &[String]) -> io::Result<ChildProcess> {
    let programs: Vec<OsString> = match env::var_os(BINARY_VARIABLE) {
        // The server runs in its own directory, where a relative path means something else.
        Some(path) if path.as_encoded_bytes().contains(&b'/') => vec![path::absolute(path)?.into()],
        Some(name) if !name.is_empty() => vec![name],
        _ => vec!["redis-server".into(), "valkey-server".into()],
    };
    for program in &programs {
        let log = File::create(dir.join(LOG))?;
        let mut command = Command::new(program);
        command.arg(dir.join(CONFIG)).args(args).current_dir(dir);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        match ChildProcess::spawn(&mut command) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => return outcome,
        }
    }
    let message = format!(
        "found no server to test on (tried {programs:?}): install Redis or Valkey, \
         or set {BINARY_VARIABLE} to the path of its server program"
    );
    Err(io::Error::new(io::ErrorKind::NotFound, message))
}
