//! A load through `Fence`.

use leasehold::sql::Fence;
use leasehold::{Error, ErrorKind, Lease, LossReason};
use sqlx::Pool;

use crate::db::Db;
use crate::driver::*;
use crate::session::assert_checkpoint;
use crate::support::*;

on!(sqlx:
    a_successor_evicts_and_resumes_from_the_checkpoint,
    raising_again_reads_the_checkpoint_afresh_and_evicts_nothing,
    a_load_can_be_spawned_and_run_in_parallel,
    a_write_guard_is_accepted_and_leases_that_overlap_are_not,
    a_raise_gets_a_late_save_when_serializable_is_the_default,
    a_dropped_future_leaves_no_transaction_open,
    names_and_checkpoints_reach_the_database_unchanged,
);

async fn a_successor_evicts_and_resumes_from_the_checkpoint<DB: Driver>(db: Db) {
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 4));
    Fence::install(&pool).await.unwrap();
    let first = job.hold().await;
    let stale = Fence::raise(&pool, &first.lease()).await.unwrap();
    assert_eq!(stale.checkpoint(), None);
    let mut batch = write(&stale, 1).await;
    stale.save(&mut batch, "1 🦀").await.unwrap();
    batch.commit().await.unwrap();
    let mut frozen = write(&stale, 2).await;
    stale.save(&mut frozen, "2").await.unwrap();

    job.revoke();
    let second = job.hold().await;
    Fence::install(&pool).await.unwrap();
    let fence = Fence::raise(&pool, &second.lease()).await.unwrap();

    assert_eq!(fence.checkpoint(), Some("1 🦀"));
    write(&fence, 2).await.commit().await.unwrap();
    frozen.commit().await.unwrap_err();
    assert_lost(stale.begin().await.map(drop), LossReason::Vanished);
    assert_eq!(db.items().await, [1, 2]);
    // Programs that call the functions themselves share the fence.
    let token = second.fencing_token().cast_signed();
    db.loader().await.check("job", token).await.unwrap();
}

async fn raising_again_reads_the_checkpoint_afresh_and_evicts_nothing<DB: Driver>(db: Db) {
    db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 4));
    let guard = job.hold().await;
    let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
    let (open, mut batch) = (write(&fence, 1).await, write(&fence, 2).await);
    fence.save(&mut batch, "2").await.unwrap();
    batch.commit().await.unwrap();

    let again = Fence::raise(&pool, &guard.lease()).await.unwrap();

    assert_eq!((fence.checkpoint(), again.checkpoint()), (None, Some("2")));
    open.commit().await.unwrap();
}

async fn a_load_can_be_spawned_and_run_in_parallel<DB: Driver>(db: Db) {
    fn shared<T: Clone + Send + Sync + 'static>(handle: &T) -> T {
        handle.clone()
    }
    async fn load<DB: Driver>(pool: Pool<DB>, lease: Lease) -> Result<(), Error> {
        Fence::install(&pool).await?;
        let fence = Fence::raise(&pool, &lease).await?;
        let lanes = [1, 2, 3, 4].map(|item| {
            let fence = shared(&fence);
            tokio::spawn(async move {
                let mut batch = write(&fence, item).await;
                fence.save(&mut batch, item.to_string()).await.unwrap();
                batch.commit().await.unwrap();
            })
        });
        for lane in lanes {
            lane.await.unwrap();
        }
        Ok(())
    }
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 4));
    let mutex = job.client.mutex("job");

    let task = tokio::spawn(async move { mutex.run(|lease| load(pool, lease)).await });

    task.await.unwrap().unwrap().unwrap();
    assert_eq!(db.items().await, [1, 2, 3, 4]);
}

async fn a_write_guard_is_accepted_and_leases_that_overlap_are_not<DB: Driver>(db: Db) {
    let mut session = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let reader = job.client.rwlock("read").read().await.unwrap();
    let permit = job.client.semaphore("permit", 2).acquire().await.unwrap();
    let writer = job.client.rwlock("write").write().await.unwrap();

    for lease in [reader.lease(), permit.lease()] {
        assert_fails(Fence::raise(&pool, &lease).await, ErrorKind::InvalidInput);
        session.raise(lease.name(), 0).await.unwrap();
    }
    Fence::raise(&pool, &writer.lease()).await.unwrap();
}

async fn a_raise_gets_a_late_save_when_serializable_is_the_default<DB: Driver>(db: Db) {
    let mut writer = db.install().await;
    if !db.is_mysql() {
        let setting = "default_transaction_isolation = serializable";
        let alter = format!("ALTER ROLE stranger IN DATABASE {} SET {setting}", db.name);
        db.session("admin").await.run(&alter).await;
    }
    writer.raise("job", 0).await.unwrap();
    writer.write("job", 0, 1).await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "stranger", 1));
    let guard = job.hold().await;
    let lease = guard.lease();

    let (fence, ()) = tokio::join!(Fence::raise(&pool, &lease), async {
        db.turns_away("job", 0).await;
        writer.save("job", 0, "late").await.unwrap();
        writer.commit().await.unwrap();
    });

    assert_eq!(fence.unwrap().checkpoint(), Some("late"));
}

async fn a_dropped_future_leaves_no_transaction_open<DB: Driver>(db: Db) {
    db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let guard = job.hold().await;
    let lease = guard.lease();
    let fence = Fence::raise(&pool, &lease).await.unwrap();
    let mut written = Vec::new();
    let mut assert_autocommits = async || {
        let insert = format!("INSERT INTO items VALUES ({})", written.len());
        let mut connection = pool.acquire().await.unwrap();
        DB::run(&mut connection, &insert).await.unwrap();
        written.push(written.len() as i32);
        assert_eq!(db.items().await, written);
    };

    for point in 0.. {
        let is_begun = cancel_at(point, fence.begin()).await.is_some();
        assert_autocommits().await;
        let is_raised = cancel_at(point, Fence::raise(&pool, &lease)).await;
        assert_autocommits().await;
        let mut transaction = fence.begin().await.unwrap();
        let is_saved = cancel_at(point, fence.save(&mut transaction, "x")).await;
        drop(transaction);
        assert_autocommits().await;
        if is_begun && is_raised.is_some() && is_saved.is_some() {
            break;
        }
    }
}

async fn names_and_checkpoints_reach_the_database_unchanged<DB: Driver>(db: Db) {
    let mut session = db.install().await;
    let (job, pool) = (Job::new().await, pool::<DB>(&db, "loader", 1));
    let longest = "é".repeat(32_767) + "x";

    for (name, text) in [("'); --\\", "\\'\"?"), ("É 🦀 ", ""), ("$1", &longest)] {
        let guard = hold(&job.client.mutex(name)).await;
        let fence = Fence::raise(&pool, &guard.lease()).await.unwrap();
        let mut transaction = fence.begin().await.unwrap();
        fence.save(&mut transaction, text).await.unwrap();
        transaction.commit().await.unwrap();

        let again = Fence::raise(&pool, &guard.lease()).await.unwrap();
        assert_eq!(again.checkpoint(), Some(text));
        assert_checkpoint(session.raise(name, i64::MAX).await, text);
    }
}
