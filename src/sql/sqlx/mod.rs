//! The fence through `sqlx`.

mod dialect;
mod error;
mod fence;
#[cfg(feature = "sqlx09-mysql")]
mod mysql;
#[cfg(feature = "sqlx09-postgres")]
mod postgres;
mod watch;

pub use self::dialect::Database;
pub use self::fence::Fence;
