//! TLS, with a crypto provider of our own choosing.
//!
//! The process's default provider is never consulted: rustls panics when an application's features
//! give it none, or two.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use super::socket::Socket;
use crate::error::{Error, ErrorKind};

const USE_PEM: &str = "pass the contents of a PEM file";

/// The builder's certificates, as PEM.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub(crate) roots: Option<Vec<u8>>,
    /// A chain and its private key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Clone)]
pub(super) struct Tls(TlsConnector);

impl Tls {
    /// Gives `None` for a URL without TLS, unless certificates show that TLS was meant.
    pub(super) fn new(is_wanted: bool, given: &Certificates) -> Result<Option<Self>, Error> {
        if !is_wanted {
            if given.roots.is_none() && given.identity.is_none() {
                return Ok(None);
            }
            let cause = "certificates were given, but the URL does not ask for TLS";
            return Err(Error::invalid(cause, "start the URL with rediss"));
        }
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but is far lighter to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable("the TLS provider", error))?
            .with_root_certificates(roots(given.roots.as_deref())?);
        let config = match &given.identity {
            None => config.with_no_client_auth(),
            Some((chain, key)) => {
                let chain = certificates("the client certificate", chain)?;
                // The parser's own error may quote a line of the key.
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| unusable("the client key", "it has no unencrypted private key"))?;
                let config = config.with_client_auth_cert(chain, key);
                config.map_err(|error| unusable("the client key", error))?
            }
        };
        Ok(Some(Self(Arc::new(config).into())))
    }

    /// Returns once each side has accepted the other.
    pub(super) async fn secure<S: Socket>(
        &self,
        host: &str,
        socket: S,
    ) -> io::Result<TlsStream<S>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let mut stream = self.0.connect(name, socket).await?;
        // In TLS 1.3 a server refuses a client's certificate after the handshake. Only a read shows
        // why, also when the write has failed, and the `redis` crate would not pass the reason on.
        let _ = stream.write_all(b"*1\r\n$4\r\nPING\r\n").await;
        let _ = stream.flush().await;
        while stream.read_u8().await? != b'\n' {}
        Ok(stream)
    }
}

/// The error for a connection that failed because of TLS itself, which no retry will mend.
pub(super) fn refusal(server: &impl Display, error: &io::Error) -> Option<Error> {
    let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    let (kind, remedy) = match error {
        rustls::Error::InvalidCertificate(_) => (
            ErrorKind::PermissionDenied,
            "give its CA to tls_roots, and use a host that its certificate names",
        ),
        rustls::Error::AlertReceived(_) => (
            ErrorKind::PermissionDenied,
            "give tls_identity a certificate that the server trusts",
        ),
        _ => (ErrorKind::Protocol, "check that the port speaks TLS"),
    };
    let cause = format!("the TLS handshake with {server} failed: {error}");
    Some(Error::new(kind, cause, remedy).caused_by(error.clone()))
}

fn roots(pem: Option<&[u8]>) -> Result<RootCertStore, Error> {
    let mut store = RootCertStore::empty();
    let Some(pem) = pem else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if store.is_empty() {
            let remedy = "install them, or give the server's CA to tls_roots";
            return Err(Error::invalid("the system has no CA certificates", remedy));
        }
        return Ok(store);
    };
    for certificate in certificates("the CA certificate", pem)? {
        let added = store.add(certificate);
        added.map_err(|error| unusable("the CA certificate", error))?;
    }
    Ok(store)
}

fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(unusable(what, "it holds no certificate")),
        found => found.map_err(|error| unusable(what, error)),
    }
}

fn unusable(what: &str, why: impl Display) -> Error {
    Error::invalid(format!("{what} cannot be used: {why}"), USE_PEM)
}
