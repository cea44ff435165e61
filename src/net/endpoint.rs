//! One server's address, and how to open a connection to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{ConnectionAddr, Pipeline, RedisConnectionInfo, RedisResult, Value};
use tokio_util::task::AbortOnDropHandle;
use tracing::Level;

use super::auth::{CredentialSource, Keyring, Login};
#[cfg(feature = "cluster")]
use super::known_cluster::KnownCluster;
#[cfg(feature = "sentinel")]
use super::known_primary::KnownPrimary;
use super::lent_socket::LentSocket;
use super::resolver::Resolver;
use super::socket::Activity;
#[cfg(feature = "tls")]
use super::tls::{Tls, TlsOptions};
use super::url::{Deployment, Target};
use crate::error::{Error, ErrorKind};
#[cfg(feature = "memory")]
use crate::memory::Route;
use crate::protocol::{Keyspace, RequestError};
use crate::runtime::log;

/// What a client's builder says about reaching the servers.
#[derive(Clone, Default)]
pub(crate) struct ConnectOptions {
    pub(crate) url: String,
    /// Bounds opening a connection.
    pub(crate) timeout: Duration,
    pub(crate) min_replicas: u32,
    pub(crate) credentials: Option<CredentialSource>,
    pub(crate) sentinel_login: RedisConnectionInfo,
    #[cfg(feature = "tls")]
    pub(crate) tls: TlsOptions,
}

/// What a server is expected to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ExpectedRole {
    Any,
    /// A replica is refused: it would answer a script that only reads, and from stale data.
    Primary,
    /// A cluster's node, which keeps slots apart and redirects.
    Shard,
}

#[derive(Clone)]
pub(super) struct Endpoint {
    address: ConnectionAddr,
    pub(super) login: RedisConnectionInfo,
    /// Credentials that take the place of those in the `login`.
    pub(super) keyring: Option<Arc<Keyring>>,
    /// With the `purpose`, it makes a connection's name.
    pub(super) client_name: Option<Arc<str>>,
    pub(super) purpose: &'static str,
    pub(super) resolver: Resolver,
    /// Bounds opening a connection.
    pub(super) timeout: Duration,
    pub(super) role: ExpectedRole,
    /// How many of its replicas must confirm a grant.
    pub(super) min_replicas: u32,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<Arc<Tls>>,
    #[cfg(feature = "memory")]
    pub(super) memory: Option<Arc<Route>>,
    pub(super) notes: Arc<ServerNotes>,
    /// Whose keys the server must keep together.
    pub(super) keyspace: Option<Arc<Keyspace>>,
    /// The cluster that it must belong to.
    #[cfg(feature = "cluster")]
    pub(super) cluster: Option<Arc<KnownCluster>>,
    /// The primary that it must be, by the word of the sentinels.
    #[cfg(feature = "sentinel")]
    pub(super) primary: Option<Arc<KnownPrimary>>,
}

/// What has been learnt of a server, or of all those that discovery finds.
#[derive(Default)]
pub(super) struct ServerNotes {
    pub(super) warned_of_eviction: AtomicBool,
    has_answered: AtomicBool,
}

/// A connection for commands, on which the server has answered.
pub(super) struct Connection {
    pub(super) commands: MultiplexedConnection,
    /// The server's `run_id`, if it has told. Servers that deny `INFO` all have the empty one, since
    /// any two of them may be the same.
    pub(super) run_id: Option<Arc<str>>,
    /// Tells the server's process from others. Without the right to `INFO` it is unknown in a
    /// cluster, and elsewhere changes with `SCRIPT FLUSH`.
    pub(super) process: Option<Arc<str>>,
    /// Its address did not come from memory in place of a look-up.
    pub(super) was_looked_up: bool,
    /// The server keeps slots apart, so a command may name the keys of only one.
    pub(super) per_slot: bool,
    /// Different names are known to lead to one server, as far as `per_slot` allows.
    pub(super) may_batch: bool,
    pub(super) activity: Activity,
    pub(super) socket: LentSocket,
    /// The changing credentials that it has, if any.
    pub(super) login: Option<Arc<Login>>,
    pub(super) tasks: Vec<AbortOnDropHandle<()>>,
}

impl Endpoint {
    /// The first address in a URL.
    pub(super) fn new(target: &Target, options: &ConnectOptions) -> Result<Self, Error> {
        #[cfg(not(feature = "tls"))]
        if target.tls {
            return Err(super::url::needs_feature("tls"));
        }
        #[cfg(not(feature = "memory"))]
        if let Deployment::Memory { .. } = target.deployment {
            return Err(super::url::needs_feature("memory"));
        }
        Ok(Self {
            address: target.addresses[0].clone(),
            login: target.login.clone(),
            keyring: match &options.credentials {
                // A store in memory has no users.
                _ if matches!(target.deployment, Deployment::Memory { .. }) => None,
                source => source.as_ref().map(Keyring::new).transpose()?,
            },
            client_name: None,
            purpose: "inspect",
            resolver: Resolver::default(),
            timeout: options.timeout,
            role: ExpectedRole::Any,
            min_replicas: options.min_replicas,
            #[cfg(feature = "tls")]
            tls: Tls::new(target.tls, &options.tls)?,
            #[cfg(feature = "memory")]
            memory: match &target.deployment {
                Deployment::Memory { name } => Some(Route::named(name)?),
                _ => None,
            },
            notes: Arc::default(),
            keyspace: None,
            #[cfg(feature = "cluster")]
            cluster: None,
            #[cfg(feature = "sentinel")]
            primary: None,
        })
    }

    pub(super) fn address(&self) -> &ConnectionAddr {
        &self.address
    }

    /// Another server, reached in the same way.
    pub(super) fn at(&self, address: ConnectionAddr) -> Self {
        Self {
            address,
            ..self.clone()
        }
    }

    pub(super) fn with_role(self, role: ExpectedRole) -> Self {
        Self { role, ..self }
    }

    pub(super) fn with_resp3(self) -> Self {
        let login = self.login.set_protocol(redis::ProtocolVersion::RESP3);
        Self { login, ..self }
    }

    /// An address that this node of a cluster gave. With no host it means its own.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> ConnectionAddr {
        match (&self.address, host) {
            (ConnectionAddr::Tcp(own, _), "") => ConnectionAddr::Tcp(own.clone(), port),
            _ => ConnectionAddr::Tcp(host.to_owned(), port),
        }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        #[cfg(feature = "memory")]
        return self.memory.is_some();
        #[cfg(not(feature = "memory"))]
        false
    }

    /// A slot that the server owns, as far as is known.
    pub(super) fn own_slot(&self) -> u16 {
        #[cfg(feature = "cluster")]
        if let Some(node) = self.cluster.as_ref().and_then(|it| it.node(&self.address)) {
            return node.slot;
        }
        0
    }

    pub(super) fn log_failure(&self, what: &'static str, error: &Error) {
        let (server, error) = (self.address.to_string(), error.clone());
        let event = move || tracing::debug!(server, %error, "{what}");
        log(Level::DEBUG, event);
    }

    pub(super) fn explain(&self, error: &redis::RedisError) -> Error {
        self.explain_without(error, self.login.password())
    }

    /// Keeps this `password` out of the error.
    pub(super) fn explain_without(
        &self,
        error: &redis::RedisError,
        password: Option<&str>,
    ) -> Error {
        let error = RequestError::from_redis(error, password).error;
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return error;
        }
        let is_unintelligible = error.is_hang_up() || error.kind() == ErrorKind::Protocol;
        match self.address {
            ConnectionAddr::Tcp(..) if is_unintelligible && !self.has_answered() => {
                let hint = format!(
                    "{} has never answered in Redis's protocol, so it may expect TLS",
                    self.address
                );
                let remedy = "if it does, start the URL with rediss; otherwise check that the server is running there";
                error.leading_to(&hint).with_remedy(remedy)
            }
            _ => error,
        }
    }

    pub(super) fn has_answered(&self) -> bool {
        self.notes.has_answered.load(Relaxed)
    }

    /// Gives a reply for each command, which may be the server's error.
    pub(super) async fn exchange(
        &self,
        over: &mut Connection,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, Error> {
        let replies = (over.commands).send_packed_commands(commands, 0, commands.len());
        self.run(replies).await
    }

    /// Waits for a call of the `redis` crate, for at most the timeout.
    pub(super) async fn run<T>(
        &self,
        call: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, Error> {
        let reply = (self.in_time(async { call.await.map_err(|e| self.explain(&e)) })).await?;
        self.notes.has_answered.store(true, Relaxed);
        Ok(reply)
    }

    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let result = tokio::time::timeout(self.timeout, work).await;
        result.unwrap_or_else(|_| Err(Error::unanswered(self.timeout)))
    }
}
