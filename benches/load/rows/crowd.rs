//! Writes waiters and holders straight into Redis, in the format of `docs/protocol.md`.
//!
//! Each is a copy of a real one's entry, with another number, client and time. The crowd is built
//! under another key and then renamed, so that no script can clear it away while it grows.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::{Connection, cmd};

use crate::admin;

const STAGE: &str = "stage";
/// As many as a real client keeps on the server for one name.
const PER_CLIENT: usize = 1_000;
const KEY_TTL_MS: u64 = 10_000;
/// How long ago an expired lease ended.
const EXPIRED_MS: i64 = 1_000;
/// Marks the lease of a waiter whose client listened when it last asked.
const LISTENED: f64 = 0.25;

/// A score and a member.
type Entry = (f64, String);

pub struct Crowd {
    server: SocketAddr,
    connection: Connection,
    size: usize,
}

impl Crowd {
    pub fn new(server: SocketAddr, size: usize) -> Result<Self> {
        Ok(Self {
            server,
            connection: admin::connect(server)?,
            size,
        })
    }

    pub fn has_key(&mut self, key: &str) -> Result<bool> {
        Ok(cmd("EXISTS").arg(key).query(&mut self.connection)?)
    }

    /// Subscribes to the inboxes of the crowd's clients, for as long as this process lives.
    pub fn listen(&self) -> Result<()> {
        let inboxes = (0..self.size).step_by(PER_CLIENT);
        let inboxes = inboxes.map(|index| format!("leasehold:inbox:{}", client_of(index)));
        let mut connection = admin::connect(self.server)?;
        let mut subscribe = cmd("SUBSCRIBE");
        subscribe
            .arg(Vec::from_iter(inboxes))
            .exec(&mut connection)?;
        connection.set_read_timeout(None)?;
        std::thread::spawn(move || while connection.recv_response().is_ok() {});
        Ok(())
    }

    /// Puts the crowd ahead of the one waiter in `queue`, with that much of their leases left, or none.
    pub fn wait_in(&mut self, queue: &str, lease: Option<Duration>) -> Result<()> {
        let real = self.read(queue)?;
        let (ticket, model) = owner_in(&real)?;
        let left = lease.map_or(-EXPIRED_MS, |lease| lease.as_millis() as i64);
        let ends = (admin::now(&mut self.connection)? + left) as f64;
        let first = ticket - self.size as f64;
        self.stage(model, |index| [first + index as f64, -ends - LISTENED])?;
        let is_in_time = lease.is_none() || (admin::now(&mut self.connection)? as f64) < ends;
        ensure!(
            is_in_time,
            "the waiters' leases ended while they were written"
        );
        let real = self.read(queue)?;
        self.replace(queue, &real)
    }

    /// Puts the crowd beside the one holder of the shared lock `key`, each with an expired grant of
    /// one permit.
    pub fn expire_in(&mut self, key: &str) -> Result<()> {
        let real = self.read(key)?;
        let (_, model) = owner_in(&real)?;
        let token = real.iter().find(|(_, member)| member.starts_with('~'));
        let first = -token.context("the holder has no token")?.0 - self.size as f64;
        let ended = (admin::now(&mut self.connection)? - EXPIRED_MS) as f64;
        self.stage(model, |index| [ended, -(first + index as f64)])?;
        let mut real = self.read(key)?;
        let used = real.iter_mut().find(|it| it.1.starts_with("leasehold:1:"));
        used.context("the lock has no count of permits")?.0 -= self.size as f64;
        self.replace(key, &real)
    }

    fn read(&mut self, key: &str) -> Result<Vec<Entry>> {
        let mut range = cmd("ZRANGE");
        range.arg((key, 0, -1, "WITHSCORES"));
        let all: Vec<(String, f64)> = range.query(&mut self.connection)?;
        Ok(all
            .into_iter()
            .map(|(member, score)| (score, member))
            .collect())
    }

    /// `scores` gives those of an owner and of its `~` member. Each command is small, so that
    /// writing does not cost the unrelated locks their leases.
    fn stage(&mut self, model: &str, scores: impl Fn(usize) -> [f64; 2]) -> Result<()> {
        let rest = model
            .splitn(3, ':')
            .nth(2)
            .context("an owner is too short")?;
        for start in (0..self.size).step_by(PER_CLIENT) {
            let (mut add, client) = (cmd("ZADD"), client_of(start));
            add.arg(STAGE);
            for index in start..self.size.min(start + PER_CLIENT) {
                let (owner, [own, other]) = (format!("{index}:{client}:{rest}"), scores(index));
                add.arg((own, &owner, other, format!("~{owner}")));
            }
            add.exec(&mut self.connection)?;
        }
        Ok(())
    }

    fn replace(&mut self, key: &str, real: &[Entry]) -> Result<()> {
        let mut pipe = redis::pipe();
        pipe.atomic().cmd("ZADD").arg(STAGE).arg(real);
        pipe.cmd("RENAME").arg((STAGE, key));
        pipe.cmd("PEXPIRE").arg((key, KEY_TTL_MS));
        Ok(pipe.exec(&mut self.connection)?)
    }
}

fn client_of(index: usize) -> String {
    // A Redisson lock tells clients apart by their first digits.
    format!("{:08x}{:024x}", index / PER_CLIENT, 0)
}

/// Only an owner's own member has a positive score.
fn owner_in(entries: &[Entry]) -> Result<(f64, &str)> {
    let owner = entries.iter().find(|(score, _)| *score > 0.0);
    let (score, owner) = owner.context("there is no real entry to copy")?;
    Ok((*score, owner))
}
