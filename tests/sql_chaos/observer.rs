//! The run's own session with the database. It holds raises up, and sees where a loader is.

use std::time::Instant;

use anyhow::{Result, ensure};
use sqlx::pool::PoolConnection;
use sqlx::{MySql, Pool, Postgres};

use crate::driver::Driver;
use crate::{PATIENCE, POLL};

/// The statements of an observer. Each of the conditions counts sessions.
pub trait Statements: Driver {
    /// Makes every write to a fence's row wait for the lock that `HOLD` takes.
    const TRIGGER: &str;
    const HOLD: &str;
    const LET_GO: &str;
    const HELD_UP: &str;
    const RAISING: &str;
    /// Absent if a raise commits by itself.
    const RAISED_BUT_OPEN: Option<&str>;
    /// Absent if the server has answered for the first rows before a loader says that it is there.
    const COPYING: Option<&str>;
    /// Leaves a check that does nothing, and a save that only saves.
    const REMOVE_CHECKS: &str;
}

impl Statements for Postgres {
    const TRIGGER: &str = "
        CREATE FUNCTION hold_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_lock(1);
            PERFORM pg_advisory_unlock(1);
            RETURN NULL;
        END $$;
        CREATE TRIGGER hold_up AFTER INSERT OR UPDATE ON leasehold_fences
        FOR EACH ROW EXECUTE FUNCTION hold_up()";
    const HOLD: &str = "SELECT pg_advisory_lock(1)";
    const LET_GO: &str = "SELECT pg_advisory_unlock(1)";
    const HELD_UP: &str = "pg_stat_activity WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    const RAISING: &str =
        "pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT leasehold_raise%'";
    const RAISED_BUT_OPEN: Option<&str> = Some(
        "pg_stat_activity
         WHERE state = 'idle in transaction' AND query LIKE 'SELECT leasehold_raise%'",
    );
    const COPYING: Option<&str> = Some("pg_stat_progress_copy WHERE tuples_processed > 0");
    const REMOVE_CHECKS: &str = "
        CREATE OR REPLACE FUNCTION leasehold_check(name text, token bigint)
        RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
        CREATE OR REPLACE FUNCTION leasehold_save(name text, token bigint, checkpoint text)
        RETURNS void LANGUAGE sql AS
        'INSERT INTO leasehold_checkpoints (name, checkpoint) VALUES ($1, $3)
         ON CONFLICT (name) DO UPDATE SET checkpoint = $3'";
}

impl Statements for MySql {
    const TRIGGER: &str = "
        CREATE TRIGGER hold_up_insert AFTER INSERT ON leasehold_fences
        FOR EACH ROW SET @passed = GET_LOCK('hold_up', 600) + RELEASE_LOCK('hold_up');
        CREATE TRIGGER hold_up_update AFTER UPDATE ON leasehold_fences
        FOR EACH ROW SET @passed = GET_LOCK('hold_up', 600) + RELEASE_LOCK('hold_up')";
    const HOLD: &str = "DO GET_LOCK('hold_up', 600)";
    const LET_GO: &str = "DO RELEASE_LOCK('hold_up')";
    const HELD_UP: &str = "information_schema.processlist WHERE state = 'User lock'";
    const RAISING: &str = "information_schema.processlist
        WHERE command IN ('Query', 'Execute') AND id <> CONNECTION_ID()";
    const RAISED_BUT_OPEN: Option<&str> = None;
    const COPYING: Option<&str> = None;
    const REMOVE_CHECKS: &str = "
        DROP PROCEDURE leasehold_check;
        DROP PROCEDURE leasehold_save;
        CREATE PROCEDURE leasehold_check(fence TEXT, token BIGINT) DO 0;
        CREATE PROCEDURE leasehold_save(fence TEXT, token BIGINT, saved TEXT)
        REPLACE INTO leasehold_checkpoints (name, checkpoint) VALUES (fence, saved)";
}

pub struct Observer<DB: Statements>(PoolConnection<DB>);

impl<DB: Statements> Observer<DB> {
    pub async fn new(pool: &Pool<DB>) -> Result<Self> {
        let mut observer = Self(pool.acquire().await?);
        observer.execute(DB::TRIGGER).await?;
        Ok(observer)
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(DB::ask(&mut self.0, sql).await.map(drop)?)
    }

    /// Waits until exactly `count` sessions meet the condition.
    pub async fn see(&mut self, count: usize, condition: &str) -> Result<()> {
        let (sql, started) = (format!("SELECT count(*) FROM {condition}"), Instant::now());
        loop {
            let seen = DB::ask(&mut self.0, &sql).await?.unwrap_or_default();
            if seen == count.to_string() {
                return Ok(());
            }
            let is_early = started.elapsed() < PATIENCE;
            ensure!(is_early, "{seen} in place of {count}: {sql}");
            tokio::time::sleep(POLL).await;
        }
    }
}
