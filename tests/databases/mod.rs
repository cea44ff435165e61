//! Private PostgreSQL, PgBouncer and MariaDB servers on free loopback ports, stopped on drop.
//!
//! Each has the database `app`, and the users `admin`, `loader` and `stranger`, with no passwords.
//! The last two are ordinary: they may create in `app`, and may not end each other's connections.

#![allow(
    dead_code,
    unused_imports,
    reason = "each test binary uses its own share"
)]

mod daemon;
mod mysql;
mod pgbouncer;
mod postgres;

pub use self::mysql::MySql;
pub use self::pgbouncer::PgBouncer;
pub use self::postgres::Postgres;
