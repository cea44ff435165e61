//! P11: the fence in PostgreSQL, behind PgBouncer and in MariaDB.
//!
//! A session that sends nothing more is what a frozen loader is to the database. A raise by
//! `stranger` cannot end a transaction of `loader`, so it waits for as long as a test needs.

/// `on!([postgres, mysql]: story)` makes the tests `story::postgres` and `story::mysql`, which call
/// `story` with a new database. After `sqlx`, its type argument is the driver.
macro_rules! on {
    (@test $story:ident $target:ident $(<$driver:ty>)?) => {
        #[tokio::test]
        async fn $target() {
            let db = crate::db::Db::$target().await;
            let story = tokio::time::timeout(crate::db::LIMIT, super::$story$(::<$driver>)?(db));
            story.await.expect("the test is stuck");
        }
    };
    (@story $story:ident [$($target:ident $(<$driver:ty>)?),+]) => {
        mod $story {
            $(on!(@test $story $target $(<$driver>)?);)+
        }
    };
    (all: $($stories:tt)+) => {
        on!([postgres, pgbouncer, mysql]: $($stories)+);
    };
    (sqlx: $($stories:tt)+) => {
        on!([postgres<sqlx::Postgres>, pgbouncer<sqlx::Postgres>, mysql<sqlx::MySql>]: $($stories)+);
    };
    ($targets:tt: $($story:ident),+ $(,)?) => {
        $(on!(@story $story $targets);)+
    };
}

#[path = "../databases/mod.rs"]
mod databases;
#[path = "../support/mod.rs"]
mod support;

mod db;
mod driver;
mod session;

mod bystanders;
mod checkpoints;
mod eviction;
mod fence;
mod fence_errors;
mod fence_loss;
mod install;
mod isolation;
mod mysql;
mod names;
mod raises;
mod strangers;
mod tokens;
