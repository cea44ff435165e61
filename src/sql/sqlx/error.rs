//! Sorts the driver's errors into kinds.

use super::dialect::Dialect;
use crate::error::{Error, ErrorKind, LossReason};
use crate::lease::Lease;

const STALE: &str = "LH001";
const RETRY: &str = "check that the database is running and reachable, then try again";
const INSTALL: &str = "run Fence::install on this database";
const GRANT: &str = "check the database user's password and rights";

/// The first entry that starts the SQLSTATE decides.
#[rustfmt::skip]
const KNOWN: &[(&str, ErrorKind, &str)] = &[
    ("08", ErrorKind::Unavailable, RETRY),
    ("22", ErrorKind::InvalidInput, "use text that the database can store, within the limit"),
    ("25006", ErrorKind::Refused, "connect to the primary, and not read-only"),
    ("28", ErrorKind::PermissionDenied, GRANT),
    ("40", ErrorKind::Unavailable, "try the transaction again"),
    ("42501", ErrorKind::PermissionDenied, GRANT),
    ("42883", ErrorKind::Unsupported, INSTALL),
    ("42P01", ErrorKind::Unsupported, INSTALL),
    ("53300", ErrorKind::Unavailable, RETRY),
    ("55P03", ErrorKind::Timeout, "give every loader the same database user, or wait longer"),
    ("57", ErrorKind::Unavailable, RETRY),
];

/// The error of a step that `effect` describes.
pub(super) fn from_driver<DB: Dialect>(effect: &str, error: sqlx::Error) -> Error {
    let (kind, remedy) = match (state::<DB>(&error), &error) {
        (Some(state), _) => (KNOWN.iter().find(|(start, ..)| state.starts_with(start)))
            .map_or((ErrorKind::Refused, "see the database's log"), |it| {
                (it.1, it.2)
            }),
        (_, sqlx::Error::PoolClosed) => (ErrorKind::Closed, "open a new pool"),
        (_, sqlx::Error::Configuration(_)) => (ErrorKind::InvalidInput, "check the pool's options"),
        _ => (ErrorKind::Unavailable, RETRY),
    };
    Error::new(kind, format!("{effect}: {error}"), remedy).caused_by(error)
}

/// The same under a lease, whose loss explains any error: an evicted connection just closes.
pub(super) fn under_lease<DB: Dialect>(lease: &Lease, effect: &str, error: sqlx::Error) -> Error {
    match lease.check() {
        Err(lost) => lost.caused_by(error),
        Ok(()) if state::<DB>(&error) == Some(STALE) => Error::lost(LossReason::Vanished)
            .with_cause("the lease was lost: the database's fence has another token")
            .about(lease.name())
            .caused_by(error),
        Ok(()) => from_driver::<DB>(effect, error).about(lease.name()),
    }
}

fn state<DB: Dialect>(error: &sqlx::Error) -> Option<&str> {
    DB::state(error.as_database_error()?)
}
