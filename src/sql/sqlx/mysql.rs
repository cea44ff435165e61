//! The calls on MySQL and MariaDB.
//!
//! Two steps of sqlx's driver must not be dropped half-way. After `BEGIN`, the pool would get the
//! connection back inside a transaction, and its next user's writes would never commit. After the
//! preparing of a statement, the connection would hang for good.

use scopeguard::ScopeGuard;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlArguments, MySqlDatabaseError};
use sqlx::query::Query;
use sqlx::{Executor, MySql, MySqlConnection, MySqlPool, Row, SqlStr, Transaction};
use tokio::runtime::Handle;

use super::dialect::{Database, Dialect, Grant, Sent};

const RAISE: &str = "CALL leasehold_raise(?, ?)";
const CHECK: &str = "CALL leasehold_check(?, ?)";
const SAVE: &str = "CALL leasehold_save(?, ?, ?)";
/// A row for each of the three tables and four procedures that is there.
const INSTALLED: &str = "
    SELECT 1 FROM information_schema.tables WHERE table_schema = DATABASE()
    AND table_name IN ('leasehold_fences', 'leasehold_checkpoints', 'leasehold_writers')
    UNION ALL SELECT 1 FROM information_schema.routines WHERE routine_schema = DATABASE()
    AND routine_name IN ('leasehold_raise', 'leasehold_check', 'leasehold_save', 'leasehold_evict')";

fn call<'q>(sql: &'static str, grant: Grant<'_>) -> Query<'q, MySql, MySqlArguments> {
    sqlx::query(sql).bind(grant.name).bind(grant.token)
}

/// Leaves the statement in the connection's cache.
async fn prepare(connection: &mut MySqlConnection, sql: &'static str) -> sqlx::Result<()> {
    connection.prepare(SqlStr::from_static(sql)).await.map(drop)
}

/// If this is dropped, a task runs the `steps` to their end and drops their result.
async fn unbroken<T: Send + 'static>(steps: impl Sent<T> + 'static) -> sqlx::Result<T> {
    let mut steps = scopeguard::guard(Box::pin(steps), |steps| {
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async { drop(steps.await) });
        }
    });
    let result = steps.as_mut().await;
    drop(ScopeGuard::into_inner(steps));
    result
}

impl Database for MySql {}

impl Dialect for MySql {
    fn install(pool: &MySqlPool) -> impl Sent<()> {
        let script = sqlx::raw_sql(include_str!("../mysql.sql"));
        async move {
            // The script needs the right to create, even if it has nothing to.
            match sqlx::raw_sql(INSTALLED).fetch_all(pool).await?.len() {
                7 => Ok(()),
                _ => script.execute(pool).await.map(drop),
            }
        }
    }

    fn raise(pool: &MySqlPool, grant: Grant<'_>) -> impl Sent<Option<String>> {
        let raise = call(RAISE, grant);
        async move {
            let mut connection = pool.acquire().await?;
            let prepared = async { prepare(&mut connection, RAISE).await.map(|()| connection) };
            let rows = raise.fetch_all(&mut *unbroken(prepared).await?).await?;
            let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
            // The column counts as binary if the connection's collation is.
            row.try_get_unchecked(0)
        }
    }

    fn begin(pool: &MySqlPool) -> impl Sent<Transaction<'static, Self>> {
        let pool = pool.clone();
        unbroken(async move {
            let mut transaction = pool.begin().await?;
            for sql in [CHECK, SAVE] {
                prepare(&mut transaction, sql).await?;
            }
            Ok(transaction)
        })
    }

    fn check(connection: &mut MySqlConnection, grant: Grant<'_>) -> impl Sent<()> {
        let check = call(CHECK, grant);
        async move { check.execute(connection).await.map(drop) }
    }

    fn save(connection: &mut MySqlConnection, grant: Grant<'_>, text: &str) -> impl Sent<()> {
        let save = call(SAVE, grant).bind(text);
        async move { save.execute(connection).await.map(drop) }
    }

    fn evict(pool: &MySqlPool, grant: Grant<'_>) -> impl Sent<()> {
        // A successor may be looking at the writers too, so this waits a second for its turn.
        let evict = call("CALL leasehold_evict(?, ?, 1)", grant);
        async move {
            sqlx::raw_sql("DO SLEEP(0.1)").execute(pool).await?;
            evict.execute(pool).await.map(drop)
        }
    }

    fn state(error: &dyn DatabaseError) -> Option<&str> {
        let error = error.try_downcast_ref::<MySqlDatabaseError>()?;
        // Most of its errors share the states HY000 and 42000.
        match error.number() {
            1020 => Some("40001"),
            1040 | 1203 | 1226 => Some("53300"),
            1044 | 1142 | 1143 | 1227 | 1370 => Some("42501"),
            1146 => Some("42P01"),
            1205 => Some("55P03"),
            1290 | 1836 => Some("25006"),
            1305 => Some("42883"),
            1317 | 1927 | 1969 | 3024 => Some("57014"),
            _ => error.code(),
        }
    }
}
