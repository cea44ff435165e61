//! PgBouncer in transaction mode.

use std::process::Command;

use super::daemon::{Daemon, find};
use super::postgres::{Postgres, psql};

pub struct PgBouncer(Daemon);

impl PgBouncer {
    /// It keeps at most `pool_size` connections to the server for each user.
    pub fn start(postgres: &Postgres, pool_size: usize) -> Self {
        let mut daemon = Daemon::new();
        let (port, upstream) = (daemon.port, postgres.port());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={upstream}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = {pool_size}\nignore_startup_parameters = extra_float_digits\n"
        );
        let users = ["admin", "loader", "stranger"].map(|user| format!("\"{user}\" \"\"\n"));
        std::fs::write(daemon.home().join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(daemon.home().join("users"), users.concat()).unwrap();

        let usual = std::iter::once("/usr/sbin".into());
        let mut server = Command::new(find(&["pgbouncer"], "LEASEHOLD_TEST_PGBOUNCER", usual));
        let mut probe = psql(&url(port, "admin"));
        let probe = probe.arg("--command=SELECT 1");
        daemon.start(server.arg("pgbouncer.ini"), "KILL", probe);
        Self(daemon)
    }

    pub fn url(&self, user: &str) -> String {
        url(self.0.port, user)
    }
}

fn url(port: u16, user: &str) -> String {
    format!("postgres://{user}@127.0.0.1:{port}/app")
}
