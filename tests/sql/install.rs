//! The script that installs the fence.

use std::io::{Seek, Write};

use futures_util::future::join_all;

use crate::db::{Db, MYSQL_SERVER, POSTGRES_SERVER};
use crate::session::*;

on!(all:
    installing_again_keeps_the_fences_and_waits_for_no_loader,
    many_can_install_at_once,
    many_can_install_at_once_when_serializable_is_the_default,
    installing_again_mends_a_dropped_function,
);
on!([postgres, mysql]:
    the_command_line_client_can_install_and_load,
    a_caller_elsewhere_uses_the_tables_beside_the_functions,
);
on!([postgres]:
    a_role_whose_snapshot_lacks_the_install_can_install,
    installing_leaves_the_search_path_alone,
    a_later_release_is_not_replaced,
    installing_again_mends_a_renamed_schema,
    a_role_with_a_schema_of_its_own_uses_the_fence_on_its_path,
);

async fn assert_works(db: &Db, name: &str) {
    let mut next = db.loader().await;
    next.raise(name, 1).await.unwrap();
    next.save(name, 1, "saved").await.unwrap();
    let mut frozen = db.writer(name, 1, 99).await;
    assert_checkpoint(next.raise(name, 2).await, "saved");
    assert_evicted(frozen.commit().await);
}

async fn installing_again_keeps_the_fences_and_waits_for_no_loader(db: Db) {
    let mut writer = db.install().await;
    writer.raise("job", 5).await.unwrap();
    writer.write("job", 5, 1).await;
    writer.save("job", 5, "saved").await.unwrap();

    for user in ["loader", "stranger"] {
        db.session(user).await.run(db.script()).await;
    }

    writer.commit().await.unwrap();
    assert_state(writer.raise("job", 4).await, STALE);
    assert_checkpoint(writer.raise("job", 6).await, "saved");
}

async fn install_at_once(db: &Db, setup: &str) {
    let mut sessions = join_all((0..12).map(|_| db.loader())).await;
    for session in &mut sessions {
        session.run(setup).await;
    }
    join_all(sessions.iter_mut().map(|it| it.run(db.script()))).await;
    assert_works(db, "job").await;
}

async fn many_can_install_at_once(db: Db) {
    install_at_once(&db, "SELECT 1").await;
}

async fn many_can_install_at_once_when_serializable_is_the_default(db: Db) {
    if !db.is_mysql() {
        let setting = "default_transaction_isolation = serializable";
        let alter = format!("ALTER DATABASE {} SET {setting}", db.name);
        db.session("admin").await.run(&alter).await;
    }
    let setting = "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE";
    install_at_once(&db, db.pick("SELECT 1", setting)).await;
}

/// This is what a role meets that has waited for another's install, at a strict level.
async fn a_role_whose_snapshot_lacks_the_install_can_install(db: Db) {
    let mut stranger = db.session("stranger").await;
    stranger.begin_at("SERIALIZABLE").await;
    stranger.run("SELECT 1").await;
    db.install().await;

    stranger.run(db.script()).await;

    stranger.commit().await.unwrap();
    assert_works(&db, "job").await;
}

async fn installing_again_mends_a_dropped_function(db: Db) {
    let mut owner = db.install().await;
    let (kind, internal) = db.pick(("FUNCTION", Some("enter")), ("PROCEDURE", None));
    for function in ["raise", "check", "save", "evict"]
        .into_iter()
        .chain(internal)
    {
        let drop = format!("DROP {kind} leasehold_{function}");
        owner.run(&drop).await;

        owner.run(db.script()).await;

        assert_works(&db, function).await;
    }
}

async fn the_command_line_client_can_install_and_load(db: Db) {
    let call = db.pick("SELECT", "CALL");
    let load = format!(
        "{call} leasehold_raise('job', 1);\nBEGIN;\n{call} leasehold_check('job', 1);\n\
         INSERT INTO items VALUES (1);\n{call} leasehold_save('job', 1, 'loaded');\nCOMMIT;\n"
    );
    let mut input = tempfile::tempfile().unwrap();
    write!(input, "{0}{0}{load}", db.script()).unwrap();
    input.rewind().unwrap();
    let (mut client, option) = match db.is_mysql() {
        true => (MYSQL_SERVER.client("loader"), "--database"),
        false => (POSTGRES_SERVER.client("loader"), "--dbname"),
    };
    client.args([option, &db.pick(db.url("loader"), db.name.clone())]);

    let output = client.stdin(input).output().unwrap();

    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_checkpoint(db.loader().await.raise("job", 2).await, "loaded");
    assert_works(&db, "other").await;
}

async fn a_caller_elsewhere_uses_the_tables_beside_the_functions(db: Db) {
    let (mut owner, elsewhere) = (db.loader().await, db.sibling().await);
    let home = db.pick("\"Odd \"\"Schema\"", &db.name);
    let enter = format!("CREATE SCHEMA {home}; SET search_path = {home}, public");
    owner.run(db.pick(&enter, "DO 0")).await;
    owner.run(db.script()).await;
    // The caller's own schema has a fence too, which would refuse these tokens.
    let mut caller = db.pick(&db, &elsewhere).install().await;
    caller.raise("job", 9).await.unwrap();

    let call = format!("{} {home}.leasehold", db.pick("SELECT", "CALL"));
    let load = format!("{call}_raise('job', 1); {call}_save('job', 1, 'saved')");
    caller.run(&load).await;
    caller.run(&format!("BEGIN; {call}_check('job', 1)")).await;

    assert_checkpoint(owner.raise("job", 2).await, "saved");
    assert_evicted(caller.commit().await);
}

async fn installing_leaves_the_search_path_alone(db: Db) {
    let mut session = db.loader().await;
    let before = session.run("BEGIN; SHOW search_path").await;

    session.run(db.script()).await;

    assert_eq!(session.run("SHOW search_path").await, before);
    assert_eq!(session.run("COMMIT; SHOW search_path").await, before);
}

async fn a_later_release_is_not_replaced(db: Db) {
    let mut owner = db.install().await;
    let later = (db.script().replace("integer := 1;", "integer := 2;"))
        .replace("RETURN saved;", "RETURN 'later';");
    owner.run(&later).await;

    owner.run(db.script()).await;

    assert_checkpoint(owner.raise("job", 1).await, "later");
}

async fn a_role_with_a_schema_of_its_own_uses_the_fence_on_its_path(db: Db) {
    let mut first = db.install().await;
    first.raise("job", 1).await.unwrap();
    first.save("job", 1, "500").await.unwrap();
    let mut next = db.session("stranger").await;
    next.run("CREATE SCHEMA stranger").await;

    next.run(db.script()).await;
    let checkpoint = next.raise("job", 2).await;

    assert_state(first.check("job", 1).await, STALE);
    assert_checkpoint(checkpoint, "500");
}

async fn installing_again_mends_a_renamed_schema(db: Db) {
    let mut owner = db.loader().await;
    owner.run("CREATE SCHEMA old; SET search_path = old").await;
    owner.run(db.script()).await;
    owner
        .run(r#"ALTER SCHEMA old RENAME TO "New one"; SET search_path = "New one""#)
        .await;

    owner.run(db.script()).await;

    assert_eq!(owner.raise("job", 1).await, Ok(None));
}
