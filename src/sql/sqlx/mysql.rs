//! The calls on MySQL and MariaDB.

use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlArguments, MySqlDatabaseError};
use sqlx::query::Query;
use sqlx::{MySql, MySqlConnection, MySqlPool, Row};

use super::dialect::{Database, Dialect, Grant, Sent};

fn call<'q>(sql: &'static str, grant: Grant<'_>) -> Query<'q, MySql, MySqlArguments> {
    sqlx::query(sql).bind(grant.name).bind(grant.token)
}

impl Database for MySql {}

impl Dialect for MySql {
    fn install(pool: &MySqlPool) -> impl Sent<()> {
        let script = sqlx::raw_sql(include_str!("../mysql.sql"));
        async move { script.execute(pool).await.map(drop) }
    }

    fn raise(pool: &MySqlPool, grant: Grant<'_>) -> impl Sent<Option<String>> {
        let raise = call("CALL leasehold_raise(?, ?)", grant);
        async move {
            let rows = raise.fetch_all(pool).await?;
            let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
            // The column counts as binary if the connection's collation is.
            row.try_get_unchecked(0)
        }
    }

    fn check(connection: &mut MySqlConnection, grant: Grant<'_>) -> impl Sent<()> {
        let check = call("CALL leasehold_check(?, ?)", grant);
        async move { check.execute(connection).await.map(drop) }
    }

    fn save(connection: &mut MySqlConnection, grant: Grant<'_>, text: &str) -> impl Sent<()> {
        let save = call("CALL leasehold_save(?, ?, ?)", grant).bind(text);
        async move { save.execute(connection).await.map(drop) }
    }

    fn evict(pool: &MySqlPool, grant: Grant<'_>) -> impl Sent<()> {
        let evict = call("CALL leasehold_evict(?, ?)", grant);
        async move {
            sqlx::raw_sql("DO SLEEP(0.1)").execute(pool).await?;
            evict.execute(pool).await.map(drop)
        }
    }

    fn state(error: &dyn DatabaseError) -> Option<&str> {
        let error = error.try_downcast_ref::<MySqlDatabaseError>()?;
        // Most of its errors share the states HY000 and 42000.
        match error.number() {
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
