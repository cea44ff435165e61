//! The private servers under test, and what can be learnt from them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::{Connection, InfoDict, cmd};

use crate::servers::{Address, Servers};

const SERVER_TIMEOUT: Duration = Duration::from_secs(15);

/// Workers get only its address, and rows learn about it only through these methods.
///
/// `empty` and `cpu_seconds` cover every primary. The others look at the first.
pub struct Deployment {
    pub address: Address,
    pub first: SocketAddr,
    admin: Connection,
    other_admins: Vec<Connection>,
}

/// What clients sent, without the commands that scripts ran.
#[derive(Default)]
pub struct Traffic {
    pub requests: f64,
    /// Counts a script call once for each lock key that it declares, and at least once.
    pub operations: f64,
}

impl Deployment {
    pub fn of(servers: &Servers) -> Result<Self> {
        let primaries = servers.primaries();
        let (&first, others) = primaries.split_first().context("there is no primary")?;
        Ok(Self {
            address: servers.address(),
            first,
            admin: connect(first)?,
            other_admins: others.iter().copied().map(connect).collect::<Result<_>>()?,
        })
    }

    fn admins(&mut self) -> impl Iterator<Item = &mut Connection> {
        std::iter::once(&mut self.admin).chain(&mut self.other_admins)
    }

    pub fn empty(&mut self) -> Result<()> {
        Ok(self
            .admins()
            .try_for_each(|admin| cmd("FLUSHALL").exec(admin))?)
    }

    pub fn version(&mut self) -> Result<String> {
        let info = info(&mut self.admin, "server")?;
        let named = |field, product| Some(format!("{product} {}", info.get::<String>(field)?));
        named("valkey_version", "Valkey")
            .or_else(|| named("redis_version", "Redis"))
            .context("INFO has no version")
    }

    pub fn cpu_seconds(&mut self) -> Result<f64> {
        let seconds = |admin| {
            let info = info(admin, "cpu")?;
            let used = ["used_cpu_sys", "used_cpu_user"].map(|field| info.get::<f64>(field));
            let total: Option<f64> = used.into_iter().sum();
            total.context("INFO has no CPU time")
        };
        self.admins().map(seconds).sum()
    }

    /// How often any key's TTL has been set anew.
    pub fn renewals(&mut self) -> Result<f64> {
        let info = info(&mut self.admin, "commandstats")?;
        let calls = |field| {
            let stats: String = info.get(field)?;
            let (calls, _) = stats.strip_prefix("calls=")?.split_once(',')?;
            calls.parse::<f64>().ok()
        };
        let fields = ["cmdstat_pexpire", "cmdstat_pexpireat"];
        Ok(fields.into_iter().filter_map(calls).sum())
    }

    /// How many keys contain `name`. It scans, so that renewals go on meanwhile.
    pub fn count_keys(&mut self, name: &str) -> Result<f64> {
        let mut scan = cmd("SCAN");
        scan.cursor_arg(0)
            .arg(("MATCH", format!("*{name}*"), "COUNT", 10_000));
        let keys: Result<std::collections::HashSet<String>, _> =
            scan.iter(&mut self.admin)?.collect();
        Ok(keys?.len() as f64)
    }

    pub fn first_key(&mut self, name: &str) -> Result<String> {
        let keys: Vec<String> = cmd("KEYS")
            .arg(format!("*{name}*"))
            .query(&mut self.admin)?;
        keys.into_iter().min().context("the lock has no key")
    }

    pub fn expiry(&mut self, key: &str) -> Result<Instant> {
        let asked = Instant::now();
        let left: i64 = cmd("PTTL").arg(key).query(&mut self.admin)?;
        let left = u64::try_from(left).context("the key was gone too early")?;
        Ok(asked + Duration::from_millis(left))
    }

    /// Counts what arrives during `load`, whose lock keys start with `name`.
    ///
    /// `INFO` cannot tell a request from a command inside a script, so this uses `MONITOR`. That
    /// slows the server: take no timing from the same load.
    pub fn traffic<T>(
        &mut self,
        name: &str,
        load: impl FnOnce() -> Result<T>,
    ) -> Result<(Traffic, T)> {
        const END: &str = "end-of-traffic";
        let mut monitor = connect(self.first)?;
        cmd("MONITOR").exec(&mut monitor)?;
        // A load may be silent for longer than this connection would wait.
        monitor.set_read_timeout(None)?;
        std::thread::scope(|scope| {
            let counting = scope.spawn(move || {
                let mut traffic = Traffic::default();
                loop {
                    let line: String = redis::from_redis_value(monitor.recv_response()?)?;
                    if line.contains(END) {
                        return anyhow::Ok(traffic);
                    }
                    traffic.count(&line, name);
                }
            });
            let outcome = load();
            cmd("ECHO").arg(END).exec(&mut self.admin)?;
            let traffic = counting.join().expect("counting does not panic")?;
            Ok((traffic, outcome?))
        })
    }
}

impl Traffic {
    /// A line reads: `1700000000.000000 [0 127.0.0.1:5000] "EVALSHA" "sha" "1" "key" "argument"`.
    fn count(&mut self, line: &str, name: &str) {
        let Some((source, request)) = line.split_once("] \"") else {
            return;
        };
        if source.ends_with(" lua") {
            return;
        }
        let mut words = request.split("\" \"");
        let declared = words.nth(2).and_then(|count| count.parse().ok());
        let keys = words.take(declared.unwrap_or(0));
        self.requests += 1.0;
        self.operations += keys.filter(|key| key.starts_with(name)).count().max(1) as f64;
    }
}

fn info(admin: &mut Connection, section: &str) -> Result<InfoDict> {
    Ok(cmd("INFO").arg(section).query(admin)?)
}

pub fn connect(server: SocketAddr) -> Result<Connection> {
    let client = redis::Client::open(format!("redis://{server}"))?;
    let connection = client.get_connection_with_timeout(SERVER_TIMEOUT)?;
    connection.set_read_timeout(Some(SERVER_TIMEOUT))?;
    Ok(connection)
}
