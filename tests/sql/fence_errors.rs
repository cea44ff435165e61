//! The kinds of the errors that `Fence` gives, and their sources.

use std::error::Error as _;
use std::fmt::Debug;

use leasehold::sql::Fence;
use leasehold::{Error, ErrorKind, LossReason};
use sqlx::pool::PoolOptions;

use crate::db::Db;
use crate::driver::*;
use crate::session::STALE;
use crate::support::*;

on!(sqlx:
    a_later_token_in_the_database_is_a_loss,
    an_evicted_connection_is_unavailable_and_the_next_begin_is_a_loss,
    a_fence_that_is_not_installed_is_unsupported,
    a_user_without_rights_is_denied,
    text_that_the_database_cannot_store_is_invalid,
    a_pool_that_is_closed_or_exhausted_says_so,
);
on!([mysql]: a_user_with_the_documented_rights_can_install_again);
on!([postgres<sqlx::Postgres>, mysql<sqlx::MySql>]:
    a_raise_that_outlasts_the_lock_timeout_is_a_timeout,
    a_read_only_session_is_refused,
    a_save_that_conflicts_with_another_can_be_tried_again,
);

/// Asserts the kind, and gives the source's SQLSTATE if it has one.
#[track_caller]
fn assert_from_driver<T: Debug>(result: Result<T, Error>, kind: ErrorKind) -> Option<String> {
    let error = assert_fails(result, kind);
    let source: &sqlx::Error = error.source().unwrap().downcast_ref().unwrap();
    Some(source.as_database_error()?.code()?.into())
}

fn pool_after<DB: Driver>(db: &Db, user: &str, setup: &'static str) -> sqlx::Pool<DB> {
    let options = PoolOptions::new().after_connect(move |it, _| DB::run(it, setup));
    options.connect_lazy(&db.url(user)).unwrap()
}

async fn a_later_token_in_the_database_is_a_loss<DB: Driver>(db: Db) {
    let mut successor = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let guard = job.hold().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();

    successor.raise("job", i64::MAX).await.unwrap();

    let begun = fence.begin().await.map(drop);
    let raised = Fence::raise(&pool, &guard.lease()).await.map(drop);
    let saved = fence.save(&mut pool.begin().await.unwrap(), "x").await;
    for result in [begun, raised, saved] {
        assert_lost(result.clone(), LossReason::Vanished);
        assert_eq!(assert_from_driver(result, ErrorKind::Lost).unwrap(), STALE);
    }
    let mut connection = pool.acquire().await.unwrap();
    let unfenced = DB::run(&mut connection, "INSERT INTO items VALUES (1)");
    unfenced.await.unwrap();
    assert_eq!(db.items().await, [1]);
}

async fn an_evicted_connection_is_unavailable_and_the_next_begin_is_a_loss<DB: Driver>(db: Db) {
    let mut successor = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let guard = job.hold().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let mut evicted = write(&fence, 1).await;

    successor.raise("job", i64::MAX).await.unwrap();

    assert_from_driver(fence.save(&mut evicted, "1").await, ErrorKind::Unavailable);
    drop(evicted);
    assert_lost(fence.begin().await.map(drop), LossReason::Vanished);
}

async fn a_fence_that_is_not_installed_is_unsupported<DB: Driver>(db: Db) {
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let guard = job.hold().await;

    let raised = Fence::raise(&pool, &guard.lease()).await;

    let message = raised.as_ref().unwrap_err().to_string();
    assert!(message.contains("Fence::install"), "{message}");
    assert_from_driver(raised, ErrorKind::Unsupported);
}

async fn a_user_without_rights_is_denied<DB: Driver>(db: Db) {
    let revoke = db.pick(
        "REVOKE CREATE ON SCHEMA public FROM stranger, PUBLIC".to_owned(),
        format!("REVOKE ALL ON {}.* FROM stranger", db.name),
    );
    db.session("admin").await.run(&revoke).await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "stranger", 1));
    let guard = job.hold().await;

    assert_from_driver(Fence::install(&pool).await, ErrorKind::PermissionDenied);
    db.loader().await.run(db.script()).await;
    let raised = Fence::raise(&pool, &guard.lease()).await;
    assert_from_driver(raised, ErrorKind::PermissionDenied);
}

async fn text_that_the_database_cannot_store_is_invalid<DB: Driver>(db: Db) {
    db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    if !db.is_mysql() {
        let guard = hold(&job.client.mutex("job\0")).await;
        let raised = Fence::raise(&pool, &guard.lease()).await;
        assert_from_driver(raised, ErrorKind::InvalidInput);
    }

    let guard = job.hold().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let mut transaction = write(&fence, 1).await;
    let saved = fence.save(&mut transaction, "x".repeat(65_536)).await;

    assert_from_driver(saved, ErrorKind::InvalidInput);
    transaction.commit().await.unwrap();
    assert!(db.items().await.is_empty());
}

async fn a_pool_that_is_closed_or_exhausted_says_so<DB: Driver>(db: Db) {
    let options = PoolOptions::<DB>::new().max_connections(1);
    let pool = (options.acquire_timeout(2 * STALL)).connect_lazy(&db.url("loader"));
    let pool = pool.unwrap();
    let taken = pool.acquire().await.unwrap();
    assert_from_driver(Fence::install(&pool).await, ErrorKind::Unavailable);

    drop(taken);
    pool.close().await;
    assert_from_driver(Fence::install(&pool).await, ErrorKind::Closed);
}

async fn a_raise_that_outlasts_the_lock_timeout_is_a_timeout<DB: Driver>(db: Db) {
    let mut frozen = db.install().await;
    frozen.raise("job", 0).await.unwrap();
    frozen.write("job", 0, 1).await;
    let limit = db.pick(
        "SET lock_timeout = '1s'",
        "SET innodb_lock_wait_timeout = 1",
    );
    let (job, pool) = (Job::new().await, pool_after::<DB>(&db, "stranger", limit));
    let guard = job.hold().await;

    let raised = Fence::raise(&pool, &guard.lease()).await;

    assert_from_driver(raised, ErrorKind::Timeout);
    frozen.commit().await.unwrap();
    Fence::raise(&pool, &guard.lease()).await.unwrap();
}

async fn a_read_only_session_is_refused<DB: Driver>(db: Db) {
    db.install().await;
    let setup = db.pick(
        "SET default_transaction_read_only = on",
        "SET SESSION TRANSACTION READ ONLY",
    );
    let (job, pool) = (Job::new().await, pool_after::<DB>(&db, "loader", setup));
    let guard = job.hold().await;

    let raised = Fence::raise(&pool, &guard.lease()).await;

    assert_eq!(
        assert_from_driver(raised, ErrorKind::Refused).unwrap(),
        "25006"
    );
}

async fn a_save_that_conflicts_with_another_can_be_tried_again<DB: Driver>(db: Db) {
    let version = db.install().await.value("SELECT version()").await;
    let setup = db.pick(
        "SET default_transaction_isolation = 'repeatable read'",
        "SET autocommit = 1 /*M! , innodb_snapshot_isolation = ON */",
    );
    let (job, pool) = (Job::new().await, pool_after::<DB>(&db, "loader", setup));
    let guard = job.hold().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let (mut slow, mut quick) = (write(&fence, 1).await, write(&fence, 2).await);
    DB::run(&mut slow, "SELECT * FROM items").await.unwrap();
    fence.save(&mut quick, "2").await.unwrap();
    quick.commit().await.unwrap();

    let saved = fence.save(&mut slow, "1").await;

    // MySQL lets a transaction overwrite a row that its snapshot lacks.
    if db.is_mysql() && !version.contains("MariaDB") {
        return saved.unwrap();
    }
    assert_from_driver(saved, ErrorKind::Unavailable);
    slow.commit().await.unwrap();
    assert_eq!(db.items().await, [2]);
}

async fn a_user_with_the_documented_rights_can_install_again(db: Db) {
    db.install().await;
    let name = &db.name;
    let rights = format!(
        "REVOKE ALL ON {name}.* FROM stranger;
         GRANT SELECT, INSERT, UPDATE, DELETE, EXECUTE ON {name}.* TO stranger"
    );
    db.session("admin").await.run(&rights).await;

    let pool = pool::<sqlx::MySql>(&db, "stranger", 1);
    Fence::install(&pool).await.unwrap();
}
