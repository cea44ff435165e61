//! The two ways in which a loader uses the fence.

use anyhow::Result;
use leasehold::Lease;
use leasehold::sql::Fence;
use sqlx::{Pool, Transaction};

use crate::driver::Driver;
use crate::schedule::Style;

pub enum Fencing<DB: Driver> {
    Careful(Fence<DB>),
    Careless { pool: Pool<DB>, arguments: String },
}

impl<DB: Driver> Fencing<DB> {
    /// Also gives the checkpoint.
    pub async fn raise(
        style: Style,
        pool: &Pool<DB>,
        lease: &Lease,
    ) -> Result<(Self, Option<String>)> {
        if style == Style::Careful {
            let fence = Fence::raise(pool, lease).await?;
            let checkpoint = fence.checkpoint().map(str::to_owned);
            return Ok((Self::Careful(fence), checkpoint));
        }
        let arguments = format!("'{}', {}", lease.name(), lease.fencing_token());
        let raise = call::<DB>("raise", &arguments);
        let checkpoint = DB::ask(&mut *pool.acquire().await?, &raise).await?;
        let pool = pool.clone();
        Ok((Self::Careless { pool, arguments }, checkpoint))
    }

    pub async fn begin(&self) -> Result<Transaction<'static, DB>> {
        match self {
            Self::Careful(fence) => Ok(fence.begin().await?),
            Self::Careless { pool, arguments } => {
                let mut transaction = pool.begin().await?;
                let check = call::<DB>("check", arguments);
                DB::ask(&mut transaction, &check).await?;
                Ok(transaction)
            }
        }
    }

    pub async fn save(&self, transaction: &mut Transaction<'_, DB>, offset: u64) -> Result<()> {
        match self {
            Self::Careful(fence) => fence.save(transaction, offset.to_string()).await?,
            Self::Careless { arguments, .. } => {
                let save = call::<DB>("save", &format!("{arguments}, '{offset}'"));
                DB::ask(transaction, &save).await?;
            }
        }
        Ok(())
    }
}

fn call<DB: Driver>(function: &str, arguments: &str) -> String {
    match DB::URL_SCHEMES.contains(&"postgres") {
        true => format!("SELECT leasehold_{function}({arguments})"),
        false => format!("CALL leasehold_{function}({arguments})"),
    }
}
