//! The scene that most of these tests start from.

use std::time::Duration;

use leasehold::Client;
use leasehold::memory::{Link, Server};
use tokio::time::{Instant, sleep};

use crate::support::{ms, secs};

/// The default.
pub const TTL: Duration = secs(10);
/// The TTL, less the grace and the drift.
pub const LEASE: Duration = ms(10_000 - 1000 - 102);
/// A key lives through its last millisecond.
pub const EXPIRY: Duration = ms(10_001);
pub const HOUR: Duration = secs(3600);

/// Two clients of one store, with the default settings.
pub struct Rig {
    pub server: Server,
    pub link: Link,
    /// Connected over the link.
    pub far: Client,
    /// Connected directly.
    pub near: Client,
    pub started: Instant,
}

impl Rig {
    pub async fn new() -> Self {
        let (server, started) = (Server::new(), Instant::now());
        let link = server.link();
        Self {
            far: Client::connect(link.url()).await.unwrap(),
            near: Client::connect(server.url()).await.unwrap(),
            server,
            link,
            started,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}

/// A paused clock moves only when every task has done all that it can.
pub async fn settle() {
    sleep(ms(1)).await;
}
