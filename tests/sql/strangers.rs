//! A raise that may not end the earlier holder's connection.

use rustix::process::{Pid, Signal, kill_process};

use crate::db::Db;
use crate::session::*;
use crate::support::*;

on!(all:
    a_stranger_waits_for_the_commit_and_gets_its_checkpoint,
    the_lock_timeout_bounds_the_wait_and_the_fence_stays_as_it_was,
);
on!([postgres, mysql]:
    a_raise_leaves_its_session_as_it_was,
    a_raise_cancelled_before_it_evicts_does_not_hold_up_the_next,
);
on!([postgres]:
    the_statement_timeout_bounds_the_wait,
    the_statement_timeout_bounds_the_wait_of_a_stalled_backend,
    the_row_lock_alone_keeps_the_fence_safe,
);

async fn open_transaction(db: &Db) -> Session {
    let mut writer = db.install().await;
    writer.raise("job", 1).await.unwrap();
    writer.write("job", 1, 1).await;
    writer
}

async fn a_stranger_waits_for_the_commit_and_gets_its_checkpoint(db: Db) {
    let mut writer = open_transaction(&db).await;
    let mut raise = db.spawn_raise("stranger", "job", 2).await;
    db.turns_away("job", 1).await;
    stays_pending("the raise", ms(500), &mut raise).await;

    writer.save("job", 1, "late").await.unwrap();
    writer.commit().await.unwrap();

    assert_checkpoint(raise.await.unwrap(), "late");
    assert_state(writer.check("job", 1).await, STALE);
    assert_eq!(db.items().await, [1]);
}

async fn the_lock_timeout_bounds_the_wait_and_the_fence_stays_as_it_was(db: Db) {
    let mut writer = open_transaction(&db).await;
    let mut stranger = db.session("stranger").await;

    let (raised, took) = timed(stranger.raise_briefly("job", 2)).await;

    assert!(took >= db.pick(ms(300), secs(1)), "took {took:?}");
    assert!(format!("{raised:?}").contains("kept the fence for longer"));
    assert_state(raised, db.pick("55P03", "HY000"));
    assert_state(stranger.check("job", 2).await, STALE);
    writer.commit().await.unwrap();
    writer.check("job", 1).await.unwrap();
    stranger.raise("job", 2).await.unwrap();
}

async fn the_statement_timeout_bounds_the_wait(db: Db) {
    let mut writer = open_transaction(&db).await;
    let mut stranger = db.session("stranger").await;
    stranger.run("SET statement_timeout = '500ms'").await;

    assert_state(stranger.raise("job", 2).await, "57014");

    writer.commit().await.unwrap();
    writer.check("job", 1).await.unwrap();
}

/// On waking, the backend finds that both the raise's moment and the statement's time have run out.
async fn the_statement_timeout_bounds_the_wait_of_a_stalled_backend(db: Db) {
    let _writer = open_transaction(&db).await;
    let mut stranger = db.session("stranger").await;
    let id = stranger.value("SELECT pg_backend_pid()").await;
    let backend = Pid::from_raw(id.parse().unwrap()).unwrap();
    stranger.run("SET statement_timeout = '3s'").await;
    let raise = tokio::spawn(async move { stranger.raise("job", 2).await });
    db.turns_away("job", 1).await;

    kill_process(backend, Signal::STOP).unwrap();
    tokio::time::sleep(secs(3)).await;
    kill_process(backend, Signal::CONT).unwrap();

    assert_state(promptly("the raise", raise).await.unwrap(), "57014");
}

async fn a_raise_leaves_its_session_as_it_was(db: Db) {
    let mut writer = open_transaction(&db).await;
    let mut stranger = db.session("stranger").await;
    let setup = db.pick(
        "SET lock_timeout = '250ms'; SET search_path = missing, public",
        "SET innodb_lock_wait_timeout = 1; SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE",
    );
    let state = db.pick(
        "SHOW lock_timeout; SHOW search_path; SHOW enable_seqscan;
         SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        // The last one fails inside a transaction.
        "SELECT @@innodb_lock_wait_timeout; SELECT @@autocommit; SELECT RELEASE_ALL_LOCKS();
         SET TRANSACTION READ WRITE; COMMIT",
    );
    stranger.run(setup).await;
    let before = stranger.run(state).await;

    stranger.raise("job", 2).await.unwrap_err();
    assert_eq!(stranger.run(state).await, before);
    writer.commit().await.unwrap();

    let mut own = db.session("stranger").await;
    own.write("job", 1, 2).await;
    // This raise evicts, which on a loaded machine takes longer than the timeout.
    let patient = db.pick(
        "SET lock_timeout = '1min'",
        "SET innodb_lock_wait_timeout = 60",
    );
    stranger.run(patient).await;
    let before = stranger.run(state).await;
    stranger.run(db.pick("BEGIN", "DO 0")).await;
    stranger.raise("job", 2).await.unwrap();
    assert_eq!(stranger.run(state).await[..2], before[..2]);
    stranger.commit().await.unwrap();
    stranger.check("job", 2).await.unwrap();
    assert_eq!(stranger.run(state).await, before);
}

/// Drivers enforce a query's timeout this way, and then put the connection back in their pool.
async fn a_raise_cancelled_before_it_evicts_does_not_hold_up_the_next(db: Db) {
    let mut frozen = db.install_with_moment(3).await;
    frozen.raise("job", 1).await.unwrap();
    frozen.write("job", 1, 1).await;
    let (mut stranger, mut admin) = (db.session("stranger").await, db.session("admin").await);
    let own_id = db.pick("SELECT pg_backend_pid()", "SELECT CONNECTION_ID()");
    let id = stranger.value(own_id).await;
    let cancel = db.pick(
        format!("SELECT pg_cancel_backend({id})"),
        format!("KILL QUERY {id}"),
    );
    let cancelling = async {
        db.turns_away("job", 1).await;
        // MySQL forgets a cancellation that only cuts a sleep short.
        loop {
            admin.run(&cancel).await;
        }
    };
    tokio::select! {
        raised = stranger.raise("job", 2) => assert_state(raised, db.pick("57014", "70100")),
        () = cancelling => {}
    }

    let mut next = db.loader().await;
    promptly("the raise", next.raise("job", 3)).await.unwrap();

    assert_evicted(frozen.commit().await);
    next.check("job", 3).await.unwrap();
}

async fn the_row_lock_alone_keeps_the_fence_safe(db: Db) {
    let _writer = open_transaction(&db).await;
    let mut admin = db.session("admin").await;

    let by_hand = "SET lock_timeout = '50ms'; UPDATE leasehold_fences SET token = 2";
    assert_state(admin.try_run(by_hand).await, "55P03");
}
