//! PostgreSQL. `LEASEHOLD_TEST_POSTGRES` picks the directory of its programs.

use std::path::PathBuf;
use std::process::Command;

use super::daemon::{Daemon, find, run};

const USERS: &str = "
    CREATE ROLE loader LOGIN;
    CREATE ROLE stranger LOGIN;
    GRANT CREATE ON DATABASE app TO loader, stranger;
    GRANT CREATE ON SCHEMA public TO loader, stranger";

pub struct Postgres(Daemon);

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&["--fsync=off"])
    }

    /// Each of the `settings` is like `--name=value`.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut daemon = Daemon::new();
        let mut initdb = daemon.command(program("initdb"));
        initdb.args(["--pgdata=data", "--username=admin", "--auth=trust"]);
        run(initdb.args(["--no-locale", "--encoding=UTF8", "--no-sync"])).unwrap();

        let mut server = Command::new(program("postgres"));
        server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p"]);
        server.arg(daemon.port.to_string()).args(settings);
        let mut create = psql(&format!(
            "postgres://admin@127.0.0.1:{}/postgres",
            daemon.port
        ));
        daemon.start(&server, "QUIT", create.arg("--command=CREATE DATABASE app"));
        let postgres = Self(daemon);
        postgres.query("admin", USERS).unwrap();
        postgres
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn url(&self, user: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/app", self.port())
    }

    /// `psql`, set to print bare values and to stop at an error.
    pub fn client(&self, user: &str) -> Command {
        psql(&self.url(user))
    }

    /// What `psql` prints for the statements, or their error.
    pub fn query(&self, user: &str, sql: &str) -> Result<String, String> {
        run(self.client(user).arg("--command").arg(sql))
    }

    pub fn log(&self) -> String {
        self.0.log()
    }
}

pub(super) fn psql(url: &str) -> Command {
    let mut psql = Command::new(program("psql"));
    psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"]);
    psql.args(["--set=ON_ERROR_STOP=1", "--dbname", url]);
    psql
}

/// Debian keeps the server's programs off `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter();
    let debian = versions.flatten().flatten().map(|it| it.path().join("bin"));
    find(&[name], "LEASEHOLD_TEST_POSTGRES", debian)
}
