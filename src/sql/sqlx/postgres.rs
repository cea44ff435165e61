//! The calls on PostgreSQL.
//!
//! Each is an unnamed statement inside a transaction, which is what PgBouncer can pass on whatever
//! its version.

use sqlx::error::DatabaseError;
use sqlx::postgres::{PgArguments, PgDatabaseError};
use sqlx::query::Query;
use sqlx::{PgConnection, PgPool, Postgres, Row, Transaction};

use super::dialect::{Database, Dialect, Grant, Sent};

/// At a stricter level, a raise fails if an earlier holder saves while it waits.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

fn call<'q>(sql: &'static str, grant: Grant<'_>) -> Query<'q, Postgres, PgArguments> {
    let query = sqlx::query(sql).persistent(false);
    query.bind(grant.name).bind(grant.token)
}

impl Database for Postgres {}

impl Dialect for Postgres {
    fn install(pool: &PgPool) -> impl Sent<()> {
        let script = sqlx::raw_sql(include_str!("../postgres.sql"));
        async move { script.execute(pool).await.map(drop) }
    }

    fn raise(pool: &PgPool, grant: Grant<'_>) -> impl Sent<Option<String>> {
        let raise = call("SELECT leasehold_raise($1, $2)", grant);
        async move {
            let mut transaction = pool.begin_with(BEGIN).await?;
            let row = raise.fetch_one(&mut *transaction).await?;
            transaction.commit().await?;
            row.try_get(0)
        }
    }

    fn begin(pool: &PgPool) -> impl Sent<Transaction<'static, Self>> {
        pool.begin()
    }

    fn check(connection: &mut PgConnection, grant: Grant<'_>) -> impl Sent<()> {
        let check = call("SELECT leasehold_check($1, $2)", grant);
        async move { check.execute(connection).await.map(drop) }
    }

    fn save(connection: &mut PgConnection, grant: Grant<'_>, text: &str) -> impl Sent<()> {
        let save = call("SELECT leasehold_save($1, $2, $3)", grant).bind(text);
        async move { save.execute(connection).await.map(drop) }
    }

    fn evict(pool: &PgPool, grant: Grant<'_>) -> impl Sent<()> {
        let sql = "SELECT leasehold_evict(tableoid::integer, id, token)
                   FROM leasehold_fences WHERE name = $1 AND token = $2";
        let evict = call(sql, grant);
        async move {
            let mut transaction = pool.begin_with(BEGIN).await?;
            // What this role may not end is left to the successor.
            let limit = sqlx::raw_sql("SET LOCAL lock_timeout = '1s'");
            limit.execute(&mut *transaction).await?;
            evict.execute(&mut *transaction).await?;
            transaction.rollback().await
        }
    }

    fn state(error: &dyn DatabaseError) -> Option<&str> {
        Some(error.try_downcast_ref::<PgDatabaseError>()?.code())
    }
}
