//! MariaDB, or MySQL if `LEASEHOLD_TEST_MYSQL` names the directory of its programs.

use std::path::PathBuf;
use std::process::Command;

use super::daemon::{Daemon, find, run};

const USERS: &str = "\
    FLUSH PRIVILEGES;
    CREATE DATABASE app CHARACTER SET utf8mb4;
    CREATE USER admin, loader, stranger;
    GRANT ALL ON *.* TO admin WITH GRANT OPTION;
    GRANT ALL ON app.* TO loader, stranger;
";

/// Every test makes its own. MySQL 9 no longer knows the setting.
const SMALL_LOG: &str = "--loose-innodb-log-file-size=16M";

pub struct MySql(Daemon);

impl MySql {
    pub fn start() -> Self {
        Self::start_with(&["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0"])
    }

    /// Each of the `settings` is like `--name=value`.
    pub fn start_with(settings: &[&str]) -> Self {
        let (mut daemon, program) = (Daemon::new(), program(&["mariadbd", "mysqld"]));
        let path = |option, file| format!("--{option}={}", daemon.home().join(file).display());
        let data = ["--no-defaults".to_owned(), path("datadir", "data")];
        let mut init = match program.ends_with("mariadbd") {
            true => daemon.command(self::program(&["mariadb-install-db"])),
            false => daemon.command(&program),
        };
        init.args(&data).arg(SMALL_LOG);
        run(init.arg(match program.ends_with("mariadbd") {
            true => "--skip-test-db",
            false => "--initialize-insecure",
        }))
        .unwrap();

        std::fs::write(daemon.home().join("users.sql"), USERS).unwrap();
        let mut server = Command::new(program);
        server.args(&data).arg(path("init-file", "users.sql"));
        server.args([path("socket", "socket"), format!("--port={}", daemon.port)]);
        server.args(["--bind-address=127.0.0.1", "--skip-name-resolve"]);
        server
            .args(["--loose-mysqlx=OFF", SMALL_LOG])
            .args(settings);
        let mut probe = client(daemon.port, "stranger");
        daemon.start(&server, "KILL", probe.arg("--execute=SELECT 1"));
        Self(daemon)
    }

    pub fn port(&self) -> u16 {
        self.0.port
    }

    pub fn url(&self, user: &str) -> String {
        format!("mysql://{user}@127.0.0.1:{}/app", self.port())
    }

    /// The command-line client, set to print bare values.
    pub fn client(&self, user: &str) -> Command {
        client(self.port(), user)
    }

    /// What the client prints for the statements, or their error.
    pub fn query(&self, user: &str, sql: &str) -> Result<String, String> {
        run(self.client(user).arg("--execute").arg(sql))
    }
}

fn client(port: u16, user: &str) -> Command {
    let mut client = Command::new(program(&["mariadb", "mysql"]));
    client.args(["--no-defaults", "--batch", "--skip-column-names"]);
    client.args(["--host=127.0.0.1", "--default-character-set=utf8mb4"]);
    client.args([format!("--port={port}"), format!("--user={user}")]);
    client.arg("--database=app");
    client
}

fn program(names: &[&str]) -> PathBuf {
    let usual = std::iter::once("/usr/sbin".into());
    find(names, "LEASEHOLD_TEST_MYSQL", usual)
}
