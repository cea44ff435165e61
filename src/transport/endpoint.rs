//! One server's address, and how to open a connection to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::aio::{MultiplexedConnection, PubSub};
use redis::{ConnectionAddr, InfoDict, RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Task, spawn};
use crate::protocol::Fault;
use crate::{Error, ErrorKind};

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone)]
pub(crate) struct Endpoint {
    address: ConnectionAddr,
    login: RedisConnectionInfo,
    /// Bounds opening a connection.
    pub(super) timeout: Duration,
    warned_of_eviction: Arc<AtomicBool>,
}

/// A connection for commands, on which the server has answered.
pub(super) struct Connection {
    pub(super) commands: MultiplexedConnection,
    driver: Task,
}

impl Connection {
    /// Whether the server has hung up. A request that is never written is known not to have run.
    pub(super) fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }
}

impl Endpoint {
    pub(super) fn new(
        address: ConnectionAddr,
        login: RedisConnectionInfo,
        timeout: Duration,
    ) -> Self {
        Self {
            address,
            login,
            timeout,
            warned_of_eviction: Arc::default(),
        }
    }

    /// Connects, logs in, and waits for the server to show that it is serving.
    pub(super) async fn connect(&self) -> Result<Connection, Error> {
        self.in_time(async {
            let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
            let opening =
                MultiplexedConnection::new_with_config(&self.login, self.socket().await?, config);
            let (mut commands, driver) = opening.await.map_err(|e| self.explain(&e))?;
            let driver = spawn(driver);

            let mut probe = redis::pipe();
            probe.cmd("PING");
            probe.cmd("INFO").arg("server").cmd("INFO").arg("memory");
            let replies = commands.send_packed_commands(&probe, 0, 3).await;
            match &replies.map_err(|e| self.explain(&e))?[..] {
                [Value::SimpleString(_), server, memory] => self.vet(server, memory)?,
                [Value::ServerError(error), ..] => return Err(Fault::from_server(error).error),
                _ => return Err(Fault::nonsense().error),
            }
            Ok(Connection { commands, driver })
        })
        .await
    }

    /// Opens a connection of its own for `channel`.
    pub(super) async fn subscribe(&self, channel: &str) -> Result<PubSub, Error> {
        self.in_time(async {
            let opening = PubSub::new(&self.login, self.socket().await?);
            let mut subscriber = opening.await.map_err(|e| self.explain(&e))?;
            let subscribing = subscriber.subscribe(channel);
            subscribing.await.map_err(|e| self.explain(&e))?;
            Ok(subscriber)
        })
        .await
    }

    async fn socket(&self) -> Result<Box<dyn Socket>, Error> {
        let opening = async {
            std::io::Result::<Box<dyn Socket>>::Ok(match &self.address {
                ConnectionAddr::Tcp(host, port) => {
                    let socket = tokio::net::TcpStream::connect((host.as_str(), *port)).await?;
                    socket.set_nodelay(true)?;
                    Box::new(socket)
                }
                #[cfg(unix)]
                ConnectionAddr::Unix(path) => {
                    Box::new(tokio::net::UnixStream::connect(path).await?)
                }
                _ => return Err(std::io::ErrorKind::Unsupported.into()),
            })
        };
        opening.await.map_err(|error| {
            Error::unavailable(format!("cannot connect to {}: {error}", self.address))
                .caused_by(error)
        })
    }

    /// Checks what `INFO` says, if the user may run it.
    fn vet(&self, server: &Value, memory: &Value) -> Result<(), Error> {
        let read = |section: &Value, field| {
            let info: InfoDict = redis::from_redis_value_ref(section).ok()?;
            info.get::<String>(field)
        };
        if let Some(version) = read(server, "redis_version") {
            let numbers = version.split('.').map_while(|n| n.parse::<u32>().ok());
            if numbers.lt([6, 2]) {
                let cause = format!("the server's version is {version}");
                let remedy = "use Redis or Valkey 6.2 or later";
                return Err(Error::new(ErrorKind::Unsupported, cause, remedy));
            }
        }
        if let Some(policy) = read(memory, "maxmemory_policy")
            && policy != "noeviction"
            && read(memory, "maxmemory").is_some_and(|limit| limit != "0")
            && !self.warned_of_eviction.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                server = %self.address,
                policy,
                "the server's eviction policy can delete held locks; set maxmemory-policy to noeviction"
            );
        }
        Ok(())
    }

    fn explain(&self, error: &redis::RedisError) -> Error {
        Fault::from_redis(error, self.login.password()).error
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let result = tokio::time::timeout(self.timeout, work).await;
        result.unwrap_or_else(|_| Err(Error::unanswered(self.timeout)))
    }
}
