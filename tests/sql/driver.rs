//! What lets one test of `Fence` serve both of sqlx's drivers.

use futures_util::future::BoxFuture;
use leasehold::sql::{Database, Fence};
use leasehold::{Client, LockGuard};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Executor, Pool, Transaction};

use crate::db::Db;
use crate::support::*;

pub trait Driver: Database {
    fn run<'a>(connection: &'a mut Self::Connection, sql: &str) -> BoxFuture<'a, sqlx::Result<()>>;
}

impl<DB: Database> Driver for DB
where
    for<'a> &'a mut DB::Connection: Executor<'a, Database = DB>,
{
    fn run<'a>(connection: &'a mut DB::Connection, sql: &str) -> BoxFuture<'a, sqlx::Result<()>> {
        let done = connection.execute(sqlx::raw_sql(AssertSqlSafe(sql)));
        Box::pin(async { done.await.map(drop) })
    }
}

pub fn pool<DB: Driver>(db: &Db, user: &str, size: u32) -> Pool<DB> {
    let options = PoolOptions::new().max_connections(size);
    options.connect_lazy(&db.url(user)).unwrap()
}

/// A checked transaction that has written the item.
pub async fn write<DB: Driver>(fence: &Fence<DB>, item: i32) -> Transaction<'static, DB> {
    let mut transaction = fence.begin().await.unwrap();
    let insert = format!("INSERT INTO items VALUES ({item})");
    DB::run(&mut transaction, &insert).await.unwrap();
    transaction
}

/// The lock "job", on a Redis of its own.
pub struct Job {
    redis: Redis,
    pub client: Client,
}

impl Job {
    pub async fn new() -> Self {
        let redis = Redis::start();
        let client = redis.client().await;
        Self { redis, client }
    }

    /// A holder that does not notice [`Job::revoke`] during a test, as if it were frozen.
    pub async fn hold(&self) -> LockGuard {
        hold(&self.client.mutex("job")).await
    }

    /// A holder that soon notices it.
    pub async fn hold_alertly(&self) -> LockGuard {
        hold(&self.client.mutex("job").ttl(2 * SHORT_TTL)).await
    }

    pub async fn another_client(&self) -> Client {
        self.redis.client().await
    }

    pub fn revoke(&self) {
        self.redis.delete("job");
    }
}
