//! Taking a lock from under its holder.

use std::io;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Deletes a lock's key behind its holder's back, as an eviction or a failover can.
///
/// `url` is that of one server, and `key` is the client's prefix followed by the lock's name. The
/// lock is free at once. The holder finds out at its next renewal, within a third of the TTL, with
/// [`LossReason::Vanished`](crate::LossReason::Vanished).
///
/// # Errors
///
/// [`io::ErrorKind::NotFound`] if there is no such key. Also fails if the server refuses, or does
/// not answer within 10 seconds.
pub fn revoke(url: &str, key: &str) -> io::Result<()> {
    let delete = || {
        let mut connection = redis::Client::open(url)?.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        redis::cmd("DEL").arg(key).query(&mut connection)
    };
    match delete() {
        Ok(true) => Ok(()),
        Ok(false) => Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("nobody holds {key:?}: a key is the client's prefix followed by the name"),
        )),
        Err(error) => Err(io::Error::other(format!("cannot revoke {key:?}: {error}"))),
    }
}
