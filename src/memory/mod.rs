//! Locks with no server, for unit tests: `Client::connect("memory://")`.
//!
//! The store runs the same Lua scripts as Redis does, and the client is the same one. Its time is
//! tokio's, so on a paused clock an hour's hold takes a moment, and each run is like the last.
//!
//! ```
//! use leasehold::{Client, LossReason, memory::Server};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), leasehold::Error> {
//! let server = Server::new();
//! let link = server.link();
//! let holder = Client::connect(link.url()).await?.mutex("job").lock().await?;
//! let rival = Client::connect(server.url()).await?.mutex("job");
//!
//! link.silence();
//!
//! assert_eq!(holder.lost().await, LossReason::Expired);
//! assert!(rival.lock().await?.fencing_token() > holder.fencing_token());
//! # Ok(()) }
//! ```
//!
//! **It excludes nobody outside this process.** So the first use on a clock that is not paused logs a
//! warning.
//!
//! A client that is made inside a tokio runtime is a task of that runtime, and not a thread. So a test
//! that blocks the runtime stops the renewals. `docs/testing.md` has the rest of what differs.
//!
//! # Guarded commands
//!
//! | Of | Commands |
//! |---|---|
//! | Keys | `DEL` `EXISTS` `EXPIRE` `PERSIST` `PEXPIRE` `PEXPIREAT` `PTTL` `TTL` `TYPE` `UNLINK` |
//! | Strings | `APPEND` `DECR` `DECRBY` `GET` `GETDEL` `GETRANGE` `INCR` `INCRBY` `MGET` `SET` `SETNX` `STRLEN` |
//! | Hashes | `HDEL` `HEXISTS` `HGET` `HGETALL` `HINCRBY` `HLEN` `HMGET` `HSET` |
//! | Lists | `LLEN` `LPOP` `LPUSH` `LRANGE` `LTRIM` `RPOP` `RPUSH` |
//! | Sets | `SADD` `SCARD` `SISMEMBER` `SMEMBERS` `SREM` |
//! | Sorted sets | `ZADD` `ZCARD` `ZCOUNT` `ZINCRBY` `ZMSCORE` `ZRANGE` `ZRANGEBYSCORE` `ZREM` `ZSCORE` |
//!
//! The commands that set an expiry take no options, `ZADD` takes only `NX` or `XX`, and `ZRANGE` has no
//! `BYLEX`. Any other command or option gives [`CommandFailed`](crate::ErrorKind::CommandFailed), apart
//! from a few that the store has for leasehold's own use.
//!
//! A hash's fields and a set's members come in the order of their bytes, and a score is written as Rust
//! writes it. Redis promises neither. On a paused clock the store's date starts at 1 January 2030, so
//! give expiries as durations, and not as times from `SystemTime::now()`.

mod host;
mod link;
mod server;
mod session;
pub(crate) mod store;

pub use self::link::Link;
pub(crate) use self::link::Route;
pub use self::server::Server;
