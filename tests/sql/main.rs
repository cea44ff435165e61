//! P11: the fence in PostgreSQL, behind PgBouncer and in MariaDB.

#[path = "../databases/mod.rs"]
mod databases;
#[path = "../support/mod.rs"]
mod support;
