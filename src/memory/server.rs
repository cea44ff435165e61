//! A store that several clients share.

use std::sync::Arc;

use super::link::Link;

/// A store in this process that several clients can share. Connect to its [`url`](Self::url).
///
/// Clones are the same server. Its URL works for as long as a clone or a client of it lives.
#[derive(Clone, Debug)]
pub struct Server {
    /// A link that never fails.
    direct: Link,
}

impl Server {
    /// An empty store.
    pub fn new() -> Self {
        let direct = Link::to(Arc::default());
        Self { direct }
    }

    /// The URL that reaches it directly.
    pub fn url(&self) -> String {
        self.direct.url()
    }

    /// A new way to it, which can be made to fail.
    pub fn link(&self) -> Link {
        Link::to(self.direct.host().clone())
    }

    /// Closes every connection and forgets every key, as a server with no persistence does.
    pub fn restart_empty(&self) {
        self.direct.host().restart_empty();
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}
