//! A client's options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::metrics::Metrics;
use crate::protocol::Space;
use crate::transport::{self, Options};
use crate::watchdog::{Watchdog, check_ttl};
use crate::{Client, Error};

/// Sets a [`Client`]'s options. Made by [`Client::builder`].
#[derive(Clone)]
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    transport: Options,
    prefix: String,
    ttl: Duration,
    metrics: Metrics,
}

impl ClientBuilder {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            transport: Options {
                url: url.to_owned(),
                timeout: Duration::from_secs(2),
            },
            prefix: String::new(),
            ttl: Duration::from_secs(10),
            metrics: Metrics::default(),
        }
    }

    /// Puts this in front of every key and channel. It may have no braces. The default is none.
    ///
    /// Processes that share a lock must use the same prefix.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.prefix = prefix.as_ref().to_owned();
        self
    }

    /// Sets the [TTL](crate::Mutex::ttl) of locks that set none. The default is 10 s.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = ttl;
        self
    }

    /// Sets how long `connect`, `ping`, `try_lock` and `release` wait for the server, retries
    /// included. The default is 2 s, and zero is refused.
    ///
    /// Opening a connection takes up to three round trips, and must fit in it.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.transport.timeout = timeout;
        self
    }

    /// Adds each lock's name to its metrics, as the label `lock`. This is off by default, since
    /// every name then makes new time series: turn it on only where the names are few.
    #[cfg(feature = "metrics")]
    pub fn label_metrics_by_name(mut self, by_name: bool) -> Self {
        self.metrics.by_name = by_name;
        self
    }

    /// Starts the client and waits for the server's first answer.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or option,
    /// [`PermissionDenied`](crate::ErrorKind::PermissionDenied) for bad credentials, and
    /// [`Unavailable`](crate::ErrorKind::Unavailable) if the server cannot be reached.
    pub async fn connect(self) -> Result<Client, Error> {
        let client = self.connect_lazy()?;
        client.ping().await?;
        Ok(client)
    }

    /// Starts the client with no I/O, so that a service can start while Redis is down. It connects
    /// on first use, and needs no runtime to be made.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a bad URL or option.
    pub fn connect_lazy(self) -> Result<Client, Error> {
        check_ttl(self.ttl)?;
        if self.transport.timeout.is_zero() {
            let remedy = "allow the server some time to answer";
            return Err(Error::invalid("the request timeout is zero", remedy));
        }
        let space = Arc::new(Space::new(&self.prefix)?);
        let transport = transport::open(&self.transport, space.clone())?;
        Ok(Client {
            watchdog: Watchdog::start(transport, self.transport.timeout)?,
            space,
            ttl: self.ttl,
            metrics: self.metrics,
            #[cfg(feature = "cache")]
            caches: Default::default(),
        })
    }
}

impl fmt::Debug for ClientBuilder {
    /// Leaves out the URL, which may hold a password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("prefix", &self.prefix)
            .field("ttl", &self.ttl)
            .field("request_timeout", &self.transport.timeout)
            .finish_non_exhaustive()
    }
}
