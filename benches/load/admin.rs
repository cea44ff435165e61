//! What the servers say about themselves.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use leasehold::testing::Server;
use redis::{Connection, InfoDict, Value, cmd, from_redis_value_ref};

const TIMEOUT: Duration = Duration::from_secs(15);

/// The slow log takes every command of 1 ms or more, and has room for all that a row can run.
#[rustfmt::skip]
pub const SETTINGS: [&str; 6] = [
    "--appendonly", "no",
    "--slowlog-log-slower-than", "1000",
    "--slowlog-max-len", "100000",
];

pub fn connect(server: SocketAddr) -> Result<Connection> {
    let client = redis::Client::open(format!("redis://{server}"))?;
    let connection = client.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    Ok(connection)
}

fn info(server: SocketAddr, section: &str) -> Result<InfoDict> {
    Ok(cmd("INFO").arg(section).query(&mut connect(server)?)?)
}

pub fn server_version() -> Result<String> {
    let server = Server::start()?;
    let info = info(server.addr(), "server")?;
    let named = |field, product| Some(format!("{product} {}", info.get::<String>(field)?));
    named("valkey_version", "Valkey")
        .or_else(|| named("redis_version", "Redis"))
        .context("INFO has no version")
}

/// The highest `used_memory_peak` among the servers, in bytes.
pub fn peak_memory(servers: &[SocketAddr]) -> Result<u64> {
    servers.iter().try_fold(0, |most, &server| {
        let peak = info(server, "memory")?.get::<u64>("used_memory_peak");
        Ok(most.max(peak.context("INFO has no peak memory")?))
    })
}

/// How long each script in the servers' slow logs took.
pub fn slow_scripts(servers: &[SocketAddr]) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for &server in servers {
        for entry in slow_log(server)? {
            let [_id, _time, micros, words, ..] = &entry[..] else {
                anyhow::bail!("an entry of the slow log is too short: {entry:?}");
            };
            let words: Vec<Vec<u8>> = from_redis_value_ref(words)?;
            if words[0].to_ascii_uppercase().starts_with(b"EVAL") {
                times.push(Duration::from_micros(from_redis_value_ref(micros)?));
            }
        }
    }
    Ok(times)
}

/// A row that was cut short may have left a script running, which this waits for.
fn slow_log(server: SocketAddr) -> Result<Vec<Vec<Value>>> {
    let (mut connection, began) = (connect(server)?, Instant::now());
    loop {
        match cmd("SLOWLOG").arg(("GET", -1)).query(&mut connection) {
            Err(error) if error.code() == Some("BUSY") && began.elapsed() < TIMEOUT => {
                std::thread::sleep(Duration::from_millis(100));
            }
            log => return Ok(log?),
        }
    }
}

/// The server's clock, in Unix ms.
pub fn now(connection: &mut Connection) -> Result<i64> {
    let (seconds, micros): (i64, i64) = cmd("TIME").query(connection)?;
    Ok(seconds * 1000 + micros / 1000)
}
