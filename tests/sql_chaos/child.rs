//! A loader, as the run sees it.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use leasehold::testing::{Holder, Program, Proxy, Server, revoke};

use crate::LOCK;
use crate::loader::{ENDED, Orders};
use crate::outcome::Outcome;
use crate::schedule::Fault;

pub struct Child {
    process: Holder,
    link: Proxy,
    gate: PathBuf,
}

impl Child {
    /// `link` is the proxy that the orders name as Redis.
    pub fn spawn(program: &Program<1>, orders: Orders, link: Proxy) -> Result<Self> {
        Ok(Self {
            process: program.spawn([&serde_json::to_string(&orders)?])?,
            link,
            gate: orders.gate,
        })
    }

    pub fn wait_for(&mut self, line: &str) -> Result<String> {
        Ok(self.process.wait_for(line)?)
    }

    pub fn strike(&mut self, fault: Fault, redis: &Server) -> Result<()> {
        match fault {
            Fault::Kill => self.process.kill()?,
            Fault::Freeze => self.process.freeze()?,
            Fault::Cut => self.link.silence(),
            Fault::Revoke | Fault::Race => revoke(&redis.url(), LOCK)?,
        }
        Ok(())
    }

    /// Lets it go on from its step.
    pub fn resume(&self, fault: Fault) -> Result<()> {
        fs::write(&self.gate, "")?;
        if fault == Fault::Freeze {
            self.process.thaw()?;
        }
        Ok(())
    }

    pub fn outcome(&mut self) -> Result<Outcome> {
        Ok(serde_json::from_str(&self.wait_for(ENDED)?)?)
    }
}
