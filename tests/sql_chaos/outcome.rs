//! How a loader's load ended.

use anyhow::{Error, Result};
use leasehold::ErrorKind;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    /// It committed all that it set out to.
    Finished,
    /// The database said that its token is stale.
    Refused,
    /// The database ended its connection.
    Evicted,
    /// `Fence` saw that the lease was lost, without a word from the database.
    Lost,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    /// The batches that it committed after its fault.
    pub late_batches: usize,
    pub is_held: bool,
}

impl Ending {
    /// Hands back an error that no fence explains.
    pub fn of(error: Error) -> Result<Self> {
        let is_lost = |error: &leasehold::Error| error.kind() == ErrorKind::Lost;
        match error.chain().find_map(|it| it.downcast_ref()) {
            Some(sqlx::Error::Io(_)) => Ok(Self::Evicted),
            Some(sqlx::Error::Database(reply)) => match reply.code().as_deref() {
                Some("LH001") => Ok(Self::Refused),
                // What PostgreSQL, PgBouncer and MariaDB say of a connection that was ended.
                Some("57P01" | "08P01" | "70100") => Ok(Self::Evicted),
                _ => Err(error),
            },
            None if error.downcast_ref().is_some_and(is_lost) => Ok(Self::Lost),
            _ => Err(error),
        }
    }
}
