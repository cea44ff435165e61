//! The resource that the lock protects, on a server that no fault touches. It also carries the
//! run's orders to the workers.

use std::time::Duration;

use anyhow::Result;
use redis::{Commands, Connection, Script};

use crate::wait_until;

const KEY: &str = "register";

pub struct Register {
    connection: Connection,
    script: Script,
}

pub struct Reading {
    pub value: u64,
    /// The run wants this reader to keep the lock for so long.
    pub long_hold: Option<Duration>,
}

/// How far the run has come.
#[derive(Clone, Copy)]
pub enum Stage {
    StopWorking = 1,
    ShutDown = 2,
}

impl Register {
    pub fn connect(url: &str) -> Result<Self> {
        let connection = redis::Client::open(url)?.get_connection()?;
        Ok(Self {
            connection,
            script: Script::new(include_str!("register.lua")),
        })
    }

    /// Reading raises the fence too. Otherwise an old holder could write between a new holder's
    /// read and its write.
    pub fn read(&mut self, token: u64, worker: usize) -> Result<Option<Reading>> {
        let reply: Option<(u64, u64)> = self
            .script
            .key(KEY)
            .arg(token)
            .arg(worker)
            .invoke(&mut self.connection)?;
        Ok(reply.map(|(value, ms)| Reading {
            value,
            long_hold: (ms > 0).then(|| Duration::from_millis(ms)),
        }))
    }

    /// Whether the write was accepted.
    pub fn write(&mut self, token: u64, worker: usize, value: u64) -> Result<bool> {
        Ok(self
            .script
            .key(KEY)
            .arg(token)
            .arg(worker)
            .arg(value)
            .invoke(&mut self.connection)?)
    }

    /// One of the numbers that `register.lua` keeps.
    pub fn count(&mut self, field: &str) -> Result<u64> {
        Ok(self
            .connection
            .hget::<_, _, Option<u64>>(KEY, field)?
            .unwrap_or(0))
    }

    /// Has the next holder keep the lock for `length`. Returns its index and its token.
    pub fn order_long_hold(&mut self, length: Duration) -> Result<(usize, u64)> {
        let before = self.count("long-token")?;
        let () = self
            .connection
            .hset(KEY, "long-hold", length.as_millis() as u64)?;
        let token = wait_until("a worker takes the lock", || {
            Ok(Some(self.count("long-token")?).filter(|&token| token != before))
        })?;
        Ok((self.count("long-holder")? as usize, token))
    }

    pub fn announce(&mut self, stage: Stage) -> Result<()> {
        Ok(self.connection.hset(KEY, "stage", stage as u64)?)
    }

    pub fn has_reached(&mut self, stage: Stage) -> Result<bool> {
        Ok(self.count("stage")? >= stage as u64)
    }
}
