//! Independent servers, for Redlock.

use std::io;

use super::Server;
use super::group::ServerGroup;

/// Five private [`Server`]s that know nothing of each other.
///
/// ```
/// let mut quorum = leasehold::testing::Quorum::start()?;
/// quorum.servers_mut()[0].kill()?;
/// assert!(quorum.url().starts_with("redis+quorum://"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Quorum(ServerGroup);

impl Quorum {
    /// Starts the servers, and returns once they answer. It fails as [`Server::start`] does.
    pub fn start() -> io::Result<Self> {
        Self::start_with(&[])
    }

    /// Like [`start`](Self::start), with more arguments for each server. With `--tls-cert-file`
    /// among them, each gets a TLS port as well, which the URL then names.
    pub fn start_with(args: &[&str]) -> io::Result<Self> {
        ServerGroup::start(5, args).map(Self)
    }

    /// `redis+quorum://` and the five addresses, without credentials.
    pub fn url(&self) -> String {
        self.0.url("quorum")
    }

    /// The servers, in the order of the URL.
    pub fn servers(&self) -> &[Server] {
        &self.0.servers
    }

    /// The servers, to kill or restart.
    pub fn servers_mut(&mut self) -> &mut [Server] {
        &mut self.0.servers
    }
}
