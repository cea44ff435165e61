//! A private PostgreSQL server.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls};

use crate::program::wait_for;

/// PostgreSQL refuses to run as root, so root runs it as this user and group.
const NOBODY: u32 = 65534;

/// Runs its arguments until its input closes, which happens however the test process ends.
const SUPERVISOR: &str = r#""$@" & read -r _; kill -QUIT $!; wait"#;

/// Listens only on a socket in its own directory. Stopped on drop.
pub struct Postgres {
    supervisor: Child,
    home: TempDir,
}

impl Postgres {
    pub async fn start() -> Self {
        let programs = programs();
        let home = tempfile::tempdir().unwrap();
        if rustix::process::geteuid().is_root() {
            chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
        }

        let initdb = unprivileged(programs.join("initdb"), home.path())
            .args(["--pgdata=data", "--username=test", "--auth=trust"])
            .args(["--no-locale", "--no-sync"])
            .output()
            .expect("cannot run initdb");
        assert!(initdb.status.success(), "{initdb:?}");

        let supervisor = unprivileged("sh", home.path())
            .args(["-c", SUPERVISOR, "sh"])
            .arg(programs.join("postgres"))
            .args(["-D", "data", "--fsync=off", "--listen_addresses=", "-k"])
            .arg(home.path())
            .stdin(Stdio::piped())
            .stderr(File::create(home.path().join("log")).unwrap())
            .spawn()
            .unwrap();

        let postgres = Self { supervisor, home };
        wait_for("PostgreSQL to start", async || {
            tokio_postgres::connect(&postgres.settings(), NoTls)
                .await
                .ok()
                .map(drop)
        })
        .await;
        postgres
    }

    /// The connection string.
    pub fn settings(&self) -> String {
        format!(
            "host='{}' user=test dbname=postgres",
            self.home.path().display()
        )
    }

    pub async fn connect(&self) -> Client {
        let (client, connection) = tokio_postgres::connect(&self.settings(), NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        client
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        println!("PostgreSQL logged:\n{}", self.log());
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}

fn unprivileged(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    // The port is part of the socket's name, and clients expect the default.
    command.current_dir(home).env_remove("PGPORT");
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// The directory of the server's programs, which Debian keeps off `PATH`.
fn programs() -> PathBuf {
    let debian = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    debian
        .map(|version| version.path().join("bin"))
        .chain(std::env::split_paths(&path))
        .find(|directory| directory.join("initdb").is_file())
        .expect("PostgreSQL's initdb is not installed: scripts/test installs it")
}
