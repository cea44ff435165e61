//! `leasehold sql`, which prints the scripts that install the fence.

use leasehold::sql::{MYSQL, POSTGRES};

use crate::process::*;

/// Every command that needs Redis refuses this.
const NO_REDIS: &str = "not a URL";

#[tokio::test]
async fn sql_prints_exactly_the_script_and_needs_no_redis() {
    for (line, script) in [
        ("sql postgres", POSTGRES),
        ("sql postgresql", POSTGRES),
        ("sql mysql", MYSQL),
        ("sql mariadb", MYSQL),
    ] {
        let mut process = Process::start(&mut leasehold(NO_REDIS, line));
        process.exits(0).await;
        assert_eq!(process.stdout(), script);
        assert_eq!(process.stderr(), "");
    }
}

#[tokio::test]
async fn sql_without_one_known_database_is_a_usage_error() {
    for (line, message) in [
        ("sql", "<DATABASE>"),
        ("sql oracle", "postgres, mysql"),
        ("sql postgres mysql", "unexpected argument"),
    ] {
        let mut process = Process::start(&mut leasehold(NO_REDIS, line));
        process.fails(2, message).await;
        assert_eq!(process.stdout(), "");
    }
}
