//! The calls on MySQL and MariaDB.
//!
//! None is a prepared statement: if sqlx's future is dropped while it prepares one, the connection
//! hangs for good, and the pool is one short.

use scopeguard::ScopeGuard;
use sqlx::error::DatabaseError;
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{AssertSqlSafe, MySql, MySqlConnection, MySqlPool, RawSql, Row, Transaction};
use tokio::runtime::Handle;

use super::dialect::{Database, Dialect, Grant, Sent};

/// `more` is the text of any further arguments, each after a comma.
fn call(procedure: &str, grant: Grant<'_>, more: &str) -> RawSql {
    let (name, token) = (literal(grant.name), grant.token);
    let sql = format!("CALL leasehold_{procedure}({name}, {token}{more})");
    sqlx::raw_sql(AssertSqlSafe(sql))
}

/// In hexadecimal, which needs no escaping and means the same in every mode and character set.
fn literal(text: &str) -> String {
    let digits = text.bytes().flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]));
    format!("_utf8mb4 X'{}'", String::from_iter(digits))
}

impl Database for MySql {}

impl Dialect for MySql {
    fn install(pool: &MySqlPool) -> impl Sent<()> {
        let script = sqlx::raw_sql(include_str!("../mysql.sql"));
        async move { script.execute(pool).await.map(drop) }
    }

    fn raise(pool: &MySqlPool, grant: Grant<'_>) -> impl Sent<Option<String>> {
        let raise = call("raise", grant, "");
        async move {
            let rows = raise.fetch_all(pool).await?;
            let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
            // The column counts as binary if the connection's collation is.
            row.try_get_unchecked(0)
        }
    }

    /// If sqlx's future is dropped during `BEGIN`, the pool gets the connection back inside that
    /// transaction, and its next user's writes never commit. So a dropped one is run to its end.
    fn begin(pool: &MySqlPool) -> impl Sent<Transaction<'static, Self>> {
        let pool = pool.clone();
        async move {
            let begin = Box::pin(async move { pool.begin().await });
            let mut begin = scopeguard::guard(begin, |begin| {
                if let Ok(runtime) = Handle::try_current() {
                    runtime.spawn(async { drop(begin.await) });
                }
            });
            let begun = begin.as_mut().await;
            drop(ScopeGuard::into_inner(begin));
            begun
        }
    }

    fn check(connection: &mut MySqlConnection, grant: Grant<'_>) -> impl Sent<()> {
        let check = call("check", grant, "");
        async move { check.execute(connection).await.map(drop) }
    }

    fn save(connection: &mut MySqlConnection, grant: Grant<'_>, text: &str) -> impl Sent<()> {
        let save = call("save", grant, &format!(", {}", literal(text)));
        async move { save.execute(connection).await.map(drop) }
    }

    fn evict(pool: &MySqlPool, grant: Grant<'_>) -> impl Sent<()> {
        // A successor may be looking at the writers too, so this waits a second for its turn.
        let evict = call("evict", grant, ", 1");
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
