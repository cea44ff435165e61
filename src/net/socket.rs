//! Opens the stream of bytes under a connection.

use redis::ConnectionAddr;
use tokio::io::{AsyncRead, AsyncWrite};

use super::endpoint::Endpoint;
use super::progress::Progress;
use crate::error::Error;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Endpoint {
    pub(super) async fn socket(&self) -> Result<(Box<dyn Socket>, Progress), Error> {
        let progress = Progress::new();
        let opening = async {
            std::io::Result::<Box<dyn Socket>>::Ok(match self.address() {
                ConnectionAddr::Tcp(host, port) => {
                    let socket = self.resolver.connect(host, *port).await?;
                    socket.set_nodelay(true)?;
                    let socket = progress.watch(socket);
                    #[cfg(feature = "tls")]
                    if let Some(tls) = &self.tls {
                        return Ok(Box::new(tls.secure(host, socket).await?) as Box<dyn Socket>);
                    }
                    Box::new(socket)
                }
                #[cfg(unix)]
                ConnectionAddr::Unix(path) => {
                    Box::new(progress.watch(tokio::net::UnixStream::connect(path).await?))
                }
                _ => return Err(std::io::ErrorKind::Unsupported.into()),
            })
        };
        let socket = opening.await.map_err(|error| {
            #[cfg(feature = "tls")]
            if let Some(refusal) = super::tls::refusal(self.address(), &error) {
                return refusal;
            }
            Error::unavailable(format!("cannot connect to {}: {error}", self.address()))
                .caused_by(error)
        })?;
        Ok((socket, progress))
    }
}
