//! What `Fence` does when its lease ends.

use leasehold::sql::Fence;
use leasehold::{ErrorKind, LossReason};
use sqlx::pool::PoolOptions;

use crate::db::Db;
use crate::driver::*;
use crate::support::*;

on!(sqlx:
    a_lost_lease_can_neither_raise_nor_begin_nor_save,
    a_loss_stops_a_statement_that_has_the_only_connection,
    a_loss_stops_a_statement_that_run_has_dropped,
    a_loss_ends_a_raise_that_waits,
    a_loss_ends_a_begin_that_waits_for_the_pool,
    a_loss_that_is_noticed_late_leaves_the_successor_alone,
    a_release_evicts_nothing,
    rows_do_not_commit_after_their_save_has_failed,
);
on!([postgres<sqlx::Postgres>]: a_loss_stops_a_statement_under_a_search_path_set_after_connecting);

async fn a_lost_lease_can_neither_raise_nor_begin_nor_save<DB: Driver>(db: Db) {
    db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 2));
    let guard = job.hold_alertly().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let mut open = write(&fence, 1).await;

    job.revoke();
    let reason = guard.lost().await;

    assert_lost(fence.begin().await.map(drop), reason);
    assert_lost(fence.save(&mut open, "late").await, reason);
    assert_lost(Fence::raise(&pool, &guard.lease()).await, reason);
}

async fn assert_a_loss_stops_a_statement<DB: Driver>(db: &Db, pool: sqlx::Pool<DB>) {
    Fence::install(&pool).await.unwrap();
    let job = Job::new().await;
    let guard = job.hold_alertly().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let mut transaction = write(&fence, 1).await;
    drop(fence);

    let running = DB::run(&mut transaction, db.endless());
    let (stopped, ()) = tokio::join!(running, async {
        db.runs(db.endless(), 1).await;
        job.revoke();
        db.runs(db.endless(), 0).await;
    });

    stopped.unwrap_err();
    transaction.commit().await.unwrap_err();
    assert!(db.items().await.is_empty());
}

async fn a_loss_stops_a_statement_that_has_the_only_connection<DB: Driver>(db: Db) {
    assert_a_loss_stops_a_statement(&db, pool::<DB>(&db, "loader", 1)).await;
}

async fn a_loss_stops_a_statement_under_a_search_path_set_after_connecting<DB: Driver>(db: Db) {
    db.loader().await.run("CREATE SCHEMA tenant").await;
    let options = PoolOptions::<DB>::new()
        .after_connect(|connection, _| DB::run(connection, "SET search_path = tenant, public"));
    let pool = options.connect_lazy(&db.url("loader")).unwrap();

    assert_a_loss_stops_a_statement(&db, pool).await;
}

async fn a_loss_stops_a_statement_that_run_has_dropped<DB: Driver>(db: Db) {
    let mut session = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let work = job.hold_alertly().await.run(async |lease| {
        let fence = Fence::raise(&pool, &lease).await.unwrap();
        let mut transaction = write(&fence, 1).await;
        tokio::select! {
            _ = DB::run(&mut transaction, db.endless()) => panic!("the statement ended"),
            () = db.runs(db.endless(), 1) => job.revoke(),
        }
        drop((transaction, fence));
        std::future::pending::<()>().await;
    });

    assert_fails(work.await, ErrorKind::Lost);

    db.runs(db.endless(), 0).await;
    session.insert(1).await.unwrap();
    promptly("the pool", pool.acquire()).await.unwrap();
}

async fn a_loss_ends_a_raise_that_waits<DB: Driver>(db: Db) {
    let mut frozen = db.install().await;
    frozen.raise("job", 0).await.unwrap();
    frozen.write("job", 0, 1).await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "stranger", 1));
    let guard = job.hold_alertly().await;
    let lease = guard.lease();

    let (raised, ()) = tokio::join!(Fence::raise(&pool, &lease), async {
        db.turns_away("job", 0).await;
        job.revoke();
    });

    assert_lost(raised, guard.lost().await);
}

async fn a_loss_ends_a_begin_that_waits_for_the_pool<DB: Driver>(db: Db) {
    db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let guard = job.hold_alertly().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let _taken = pool.acquire().await.unwrap();

    job.revoke();
    let begun = promptly("the refusal", fence.begin()).await;

    assert_lost(begun.map(drop), guard.lost().await);
}

async fn a_loss_that_is_noticed_late_leaves_the_successor_alone<DB: Driver>(db: Db) {
    let mut successor = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let guard = job.hold_alertly().await;
    Fence::raise(&pool, &guard.lease()).await.unwrap();
    successor.raise("job", i64::MAX).await.unwrap();
    successor.write("job", i64::MAX, 1).await;

    job.revoke();
    guard.lost().await;
    outlast_an_eviction::<DB>(&db, &job).await;

    successor.commit().await.unwrap();
}

async fn a_release_evicts_nothing<DB: Driver>(db: Db) {
    db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 2));
    let guard = job.hold().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let open = write(&fence, 1).await;

    guard.release().await.unwrap();
    outlast_an_eviction::<DB>(&db, &job).await;

    assert_lost(fence.begin().await.map(drop), LossReason::Released);
    open.commit().await.unwrap();
    assert_eq!(db.items().await, [1]);
}

/// Loses another lease and sees its statement stopped. An eviction that began earlier has less to do.
async fn outlast_an_eviction<DB: Driver>(db: &Db, job: &Job) {
    let (client, pool) = (job.another_client().await, pool::<DB>(db, "loader", 1));
    let guard = hold(&client.mutex("other")).await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let mut transaction = fence.begin().await.unwrap();
    let (stopped, ()) = tokio::join!(DB::run(&mut transaction, db.endless()), async {
        let ((), _) = tokio::join!(client.shutdown(), async move { guard.lost().await });
    });
    stopped.unwrap_err();
}

async fn rows_do_not_commit_after_their_save_has_failed<DB: Driver>(db: Db) {
    let mut next = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 2));
    let guard = job.hold_alertly().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let mut open = write(&fence, 1).await;
    job.revoke();
    guard.lost().await;

    fence.save(&mut open, "1").await.unwrap_err();
    _ = open.commit().await;

    assert_eq!(next.raise("job", i64::MAX).await.unwrap(), None);
    assert_eq!(db.items().await, [0; 0], "rows without their checkpoint");
}
