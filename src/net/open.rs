//! Opens the stream of bytes to one server: over TCP, TLS, a Unix socket or a pipe in memory.

use std::io;

use redis::ConnectionAddr;

use super::endpoint::Endpoint;
use super::socket::{Activity, Socket};
#[cfg(feature = "tls")]
use super::tls::{self, Tls};
use crate::error::Error;

pub(super) struct Stream {
    pub(super) socket: Box<dyn Socket>,
    /// Its address did not come from memory in place of a look-up.
    pub(super) was_looked_up: bool,
}

impl Endpoint {
    pub(super) async fn open(&self, activity: Activity) -> Result<Stream, Error> {
        let cannot_connect = |error| self.cannot_connect(error);
        let mut was_looked_up = true;
        let socket: Box<dyn Socket> = match self.address() {
            #[cfg(feature = "memory")]
            _ if self.memory.is_some() => {
                let route = self.memory.as_ref().expect("it has been checked");
                Box::new(activity.watch(route.connect()))
            }
            ConnectionAddr::Tcp(host, port) => {
                let mut socket = self
                    .resolver
                    .connect(host, *port)
                    .await
                    .map_err(cannot_connect)?;
                was_looked_up = socket.confirmation.is_none();
                socket.set_nodelay(true).map_err(cannot_connect)?;
                socket.allow_blocking(&activity);
                let socket = Box::new(activity.watch(socket));
                #[cfg(feature = "tls")]
                let socket = match &self.tls {
                    Some(tls) => self.secure(tls, (host, *port), socket).await?,
                    None => socket,
                };
                socket
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                let socket = tokio::net::UnixStream::connect(path).await;
                Box::new(activity.watch(socket.map_err(cannot_connect)?))
            }
            _ => return Err(cannot_connect(io::ErrorKind::Unsupported.into())),
        };
        Ok(Stream {
            socket,
            was_looked_up,
        })
    }

    fn cannot_connect(&self, error: io::Error) -> Error {
        Error::unavailable(format!("cannot connect to {}: {error}", self.address()))
            .caused_by(error)
    }

    #[cfg(feature = "tls")]
    async fn secure(
        &self,
        tls: &Tls,
        (host, port): (&str, u16),
        socket: Box<dyn Socket>,
    ) -> Result<Box<dyn Socket>, Error> {
        #[cfg(feature = "cluster")]
        let announced = (self.cluster.as_ref()).and_then(|it| it.node(self.address())?.host_name);
        #[cfg(not(feature = "cluster"))]
        let announced = None;
        tokio::select! {
            biased;
            secured = tls.secure((host, announced), socket, self.timeout / 16) => match secured {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) => Err(tls::refusal(self.address(), &error).unwrap_or_else(|| self.cannot_connect(error))),
            },
            Ok(true) = self.answers_in_the_clear(host, port), if !self.has_answered() => {
                Err(tls::speaks_no_tls(self.address()))
            }
        }
    }

    /// Redis takes the start of a handshake for half of a command, and waits for the rest. So a slow
    /// first handshake has a ping in the clear sent beside it.
    #[cfg(feature = "tls")]
    async fn answers_in_the_clear(&self, host: &str, port: u16) -> io::Result<bool> {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        tokio::time::sleep((self.timeout / 8).min(std::time::Duration::from_millis(250))).await;
        let mut socket = self.resolver.connect(host, port).await?;
        socket.write_all(tls::PING).await?;
        Ok(matches!(socket.read_u8().await?, b'+' | b'-'))
    }
}
