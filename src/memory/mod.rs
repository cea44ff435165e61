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
//! # What differs
//!
//! - A client that is made inside a tokio runtime runs as a task of that runtime, which needs its
//!   timer enabled. A test that blocks the runtime therefore stops the renewals, and the client closes
//!   when the runtime ends. Clients of one [`Server`] on a paused clock must share their runtime.
//! - Wakers, `tracing` subscribers and metrics recorders are called in that task.
//! - A request takes no time, so a loop of `try_lock` with no sleep never lets a paused clock move.
//! - There are no replicas, no users and one database. Guarded commands are [these](#guarded-commands).
//!
//! # Guarded commands
//!
//! | Of | Commands |
//! |---|---|
//! | Keys | `DEL` `EXISTS` `EXPIRE` `PERSIST` `PEXPIRE` `PEXPIREAT` `PTTL` `TTL` `TYPE` `UNLINK`, with no options |
//! | Strings | `APPEND` `DECR` `DECRBY` `GET` `GETDEL` `GETRANGE` `INCR` `INCRBY` `MGET` `SET` `SETNX` `STRLEN` |
//! | Hashes | `HDEL` `HEXISTS` `HGET` `HGETALL` `HINCRBY` `HLEN` `HMGET` `HSET` |
//! | Lists | `LLEN` `LPOP` `LPUSH` `LRANGE` `LTRIM` `RPOP` `RPUSH` |
//! | Sets | `SADD` `SCARD` `SISMEMBER` `SMEMBERS` `SREM` |
//! | Sorted sets | `ZADD` (with `NX` or `XX`) `ZCARD` `ZCOUNT` `ZINCRBY` `ZMSCORE` `ZRANGE` `ZRANGEBYSCORE` `ZREM` `ZSCORE` |
//!
//! Any other gives [`CommandFailed`](crate::ErrorKind::CommandFailed).

mod host;
mod link;
mod server;
mod session;
pub(crate) mod store;

pub use self::link::Link;
pub(crate) use self::link::Route;
pub use self::server::Server;
