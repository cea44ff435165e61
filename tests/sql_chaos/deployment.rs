//! The servers of a run.

use anyhow::{Error, Result};
use clap::ValueEnum;

use crate::databases::{MySql, PgBouncer, Postgres};

/// Fewer than the loaders that can be alive at once, so that connections change hands.
const POOL_SIZE: usize = 3;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Deployment {
    Postgres,
    Pgbouncer,
    Mariadb,
}

pub enum Servers {
    Postgres(Postgres, Option<PgBouncer>),
    MySql(MySql),
}

impl Servers {
    pub fn start(deployment: Deployment) -> Self {
        match deployment {
            Deployment::Postgres => Self::Postgres(Postgres::start(), None),
            Deployment::Pgbouncer => {
                let postgres = Postgres::start();
                let pooler = PgBouncer::start(&postgres, POOL_SIZE);
                Self::Postgres(postgres, Some(pooler))
            }
            Deployment::Mariadb => Self::MySql(MySql::start()),
        }
    }

    pub fn loader_url(&self) -> String {
        match self {
            Self::Postgres(_, Some(pooler)) => pooler.url("loader"),
            _ => self.direct_url(),
        }
    }

    /// Past the pooler, for a session of one's own.
    pub fn direct_url(&self) -> String {
        match self {
            Self::Postgres(server, _) => server.url("loader"),
            Self::MySql(server) => server.url("loader"),
        }
    }

    /// Through the database's own client, which shares no code with the loaders.
    pub fn query(&self, sql: &str) -> Result<String> {
        let printed = match self {
            Self::Postgres(server, _) => server.query("loader", sql),
            Self::MySql(server) => server.query("loader", sql),
        };
        printed.map_err(Error::msg)
    }
}
