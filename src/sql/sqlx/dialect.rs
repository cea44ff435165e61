//! What differs between the databases.

use sqlx::{Pool, Transaction};

/// A database that can have a [`Fence`](crate::sql::Fence): `sqlx::Postgres` or `sqlx::MySql`.
///
/// It cannot be implemented outside this crate.
pub trait Database: sqlx::Database + Dialect {}

/// The arguments that every function of the fence starts with.
#[derive(Clone, Copy, Debug)]
pub struct Grant<'a> {
    pub(super) name: &'a str,
    pub(super) token: i64,
}

pub trait Sent<T>: Future<Output = sqlx::Result<T>> + Send {}

impl<T, F: Future<Output = sqlx::Result<T>> + Send> Sent<T> for F {}

/// The calls of the fence's functions.
pub trait Dialect: sqlx::Database {
    fn install(pool: &Pool<Self>) -> impl Sent<()>;

    fn raise(pool: &Pool<Self>, grant: Grant<'_>) -> impl Sent<Option<String>>;

    fn begin(pool: &Pool<Self>) -> impl Sent<Transaction<'static, Self>>;

    fn check(connection: &mut Self::Connection, grant: Grant<'_>) -> impl Sent<()>;

    fn save(connection: &mut Self::Connection, grant: Grant<'_>, text: &str) -> impl Sent<()>;

    /// Ends the transactions that are checked with this very token, unless they end in a moment.
    fn evict(pool: &Pool<Self>, grant: Grant<'_>) -> impl Sent<()>;

    /// The SQLSTATE that PostgreSQL has for this error.
    fn state(error: &dyn sqlx::error::DatabaseError) -> Option<&str>;
}
