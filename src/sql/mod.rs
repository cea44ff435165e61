//! Carries the fencing token into PostgreSQL, MySQL and MariaDB.
//!
//! A lock cannot stop a paused process from waking up and writing. A *fence* in the database can.
//! A holder raises it to its token, and checks it first in each transaction. Once a later holder
//! has raised it, no transaction of an earlier one commits, and those that are open are ended.
//!
//! ```sql
//! SELECT leasehold_raise(name, token);         -- on its own, first: gives the checkpoint, or NULL
//! BEGIN;
//! SELECT leasehold_check(name, token);         -- an error unless this token is the latest
//! COPY ...;                                    -- straight into the real table
//! SELECT leasehold_save(name, token, 'text');  -- a checkpoint that commits with the rows
//! COMMIT;
//! ```
//!
//! A stale token is SQLSTATE `LH001`. On MySQL and MariaDB, write `CALL` for `SELECT`.
//!
//! [`POSTGRES`] and [`MYSQL`] install these for any driver. The features `sqlx09-postgres` and
//! `sqlx09-mysql` add `Fence`, which calls them through `sqlx`.

#[cfg(any(feature = "sqlx09-postgres", feature = "sqlx09-mysql"))]
mod sqlx;

#[cfg(any(feature = "sqlx09-postgres", feature = "sqlx09-mysql"))]
pub use self::sqlx::{Database, Fence};

/// Installs the fence's functions and their two tables in PostgreSQL 12 or later.
///
/// It is one statement, and needs only the right to create in the current schema. It may be run
/// again, and by several processes at once. A fence that is on the `search_path` already is kept.
pub const POSTGRES: &str = include_str!("postgres.sql");

/// Installs the fence's procedures and their three tables in MySQL 8.0.29 or MariaDB 10.6, or later.
///
/// Send it in one piece, on a connection that allows several statements in a query, or pipe it to
/// the command-line client. It may be run again, and by several processes at once.
pub const MYSQL: &str = include_str!("mysql.sql");
