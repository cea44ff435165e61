//! The resource that the lock protects, on a server that no fault touches. It also carries the
//! run's orders to the workers, and their reports back.

use std::time::Duration;

use anyhow::Result;
use redis::{Commands, Connection, FromRedisValue, Script};
use serde::{Deserialize, Serialize};

use crate::load::{Load, Stage};
use crate::{WORKERS, wait_until};

const KEY: &str = "register";

pub struct Register {
    connection: Connection,
    script: Script,
}

/// What a worker shows the register.
pub struct Pass {
    pub worker: usize,
    /// Whether the grant excludes every other.
    pub is_whole: bool,
    /// The names that it has to itself.
    pub tokens: Vec<(String, u64)>,
}

pub struct Reading {
    /// One for each token.
    pub values: Vec<u64>,
    /// The run wants this reader to keep the lock for so long.
    pub long_hold: Option<Duration>,
}

/// A lease that ended while its holder was still at work.
#[derive(Serialize, Deserialize)]
pub struct Loss {
    pub worker: usize,
    pub ttl: Duration,
    pub reason: String,
}

/// What the run wants of all workers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Work,
    /// Ask with `LONG_TTL`.
    OutlastAFailover,
    /// Ask for the whole lock and give up any part of it, so that only a dead holder is in the way.
    TakeOver,
    StopWorking,
    ShutDown,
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
    pub fn read(&mut self, pass: &Pass) -> Result<Option<Reading>> {
        let reply: Option<Vec<u64>> = self.call("read", pass, std::iter::repeat(0))?;
        Ok(reply.map(|reply| Reading {
            values: reply[1..].to_vec(),
            long_hold: (reply[0] > 0).then(|| Duration::from_millis(reply[0])),
        }))
    }

    /// Whether the write was accepted.
    pub fn write(&mut self, pass: &Pass, values: impl Iterator<Item = u64>) -> Result<bool> {
        self.call("write", pass, values)
    }

    fn call<T: FromRedisValue>(
        &mut self,
        action: &str,
        pass: &Pass,
        values: impl Iterator<Item = u64>,
    ) -> Result<T> {
        let mut call = self.script.key(KEY);
        call.arg(action).arg(pass.worker).arg(pass.is_whole);
        for ((name, token), value) in pass.tokens.iter().zip(values) {
            call.arg(name).arg(token).arg(value);
        }
        Ok(call.invoke(&mut self.connection)?)
    }

    /// One of the numbers that `register.lua` keeps.
    pub fn count(&mut self, field: &str) -> Result<u64> {
        Ok(self
            .connection
            .hget::<_, _, Option<u64>>(KEY, field)?
            .unwrap_or(0))
    }

    /// The sum of the values.
    pub fn total(&mut self, names: &[&str]) -> Result<u64> {
        names
            .iter()
            .map(|name| self.count(&format!("value:{name}")))
            .sum()
    }

    /// Has the next holder, if one comes, keep the lock for `length`.
    pub fn offer_long_hold(&mut self, length: Duration) -> Result<()> {
        Ok(self
            .connection
            .hset(KEY, "long-hold", length.as_millis() as u64)?)
    }

    /// Has the next holder keep the lock for `length`. Returns its index and its read's number.
    pub fn order_long_hold(&mut self, length: Duration) -> Result<(usize, u64)> {
        self.offer_long_hold(length)?;
        wait_until("a worker takes the lock", || {
            Ok((self.count("long-hold")? == 0).then_some(()))
        })?;
        Ok((
            self.count("long-holder")? as usize,
            self.count("long-number")?,
        ))
    }

    /// `None` is the last order.
    pub fn order_load(&mut self, worker: usize, load: Option<Load>) -> Result<()> {
        let order = serde_json::to_string(&load)?;
        Ok(self.connection.rpush(format!("load:{worker}"), order)?)
    }

    pub fn next_load(&mut self, worker: usize) -> Result<Option<Load>> {
        let (_, order): (String, String) = self.connection.blpop(format!("load:{worker}"), 0.0)?;
        Ok(serde_json::from_str(&order)?)
    }

    pub fn start_loads(&mut self) -> Result<()> {
        (0..WORKERS).try_for_each(|it| Ok(self.connection.rpush(format!("start:{it}"), "")?))
    }

    pub fn wait_for_start(&mut self, worker: usize) -> Result<()> {
        Ok(self.connection.blpop(format!("start:{worker}"), 0.0)?)
    }

    pub fn reach(&mut self, stage: Stage) -> Result<()> {
        Ok(self.connection.hincr(KEY, format!("{stage:?}"), 1)?)
    }

    /// True once for each load.
    pub fn have_all_reached(&mut self, stage: Stage) -> Result<bool> {
        let field = format!("{stage:?}");
        Ok(self.count(&field)? == WORKERS as u64 && self.connection.hdel(KEY, field)?)
    }

    pub fn report(&mut self, loss: &Loss) -> Result<()> {
        Ok((self.connection).rpush("losses", serde_json::to_string(loss)?)?)
    }

    /// Those reported since the last call.
    pub fn take_losses(&mut self) -> Result<Vec<Loss>> {
        let mut losses = Vec::new();
        while let Some(loss) = self.connection.lpop::<_, Option<String>>("losses", None)? {
            losses.push(serde_json::from_str(&loss)?);
        }
        Ok(losses)
    }

    pub fn announce(&mut self, order: Order) -> Result<()> {
        Ok(self.connection.hset(KEY, "order", order as u64)?)
    }

    pub fn order(&mut self) -> Result<Order> {
        use Order::*;
        Ok(
            [Work, OutlastAFailover, TakeOver, StopWorking, ShutDown]
                [self.count("order")? as usize],
        )
    }
}
