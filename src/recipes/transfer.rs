//! Passes a held mutex to another process.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::{Error, LossReason};
use crate::guard::LockGuard;
use crate::locks::Mutex;
use crate::protocol::{ClaimKind, MAX_TOKEN, Op};

const WINDOWS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
const FORMAT: &str = "leasehold-transfer-1";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// A held mutex on its way to another process. It is made by [`LockGuard::transfer`], and given to
/// [`Mutex::accept`].
///
/// It converts to and from text, which has only letters, digits and `-_.%`. That is no secret:
/// whoever can reach the server can make it. Dropping a `Transfer` does nothing.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = leasehold::testing::Server::start()?;
/// # let web = leasehold::Client::connect(server.url()).await?;
/// # let worker = leasehold::Client::connect(server.url()).await?;
/// let guard = web.mutex("export:7").lock().await?;
/// let message = guard.transfer(Duration::from_secs(60)).await?.to_string();
///
/// let transfer: leasehold::Transfer = message.parse()?;
/// let guard = worker.mutex(transfer.name()).accept(transfer).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use = "the lock stays taken for the whole window unless the transfer is accepted"]
pub struct Transfer {
    prefix: String,
    name: String,
    /// The sender's.
    token: u64,
}

impl Transfer {
    /// The name of the lock, without the client's prefix.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [prefix, name] = [&self.prefix, &self.name].map(|it| utf8_percent_encode(it, ESCAPED));
        let text = format!("{FORMAT}.{prefix}.{name}.{}", self.token);
        // It tells text that was cut or mistyped from a transfer that has been used.
        let checksum = crc16::State::<crc16::XMODEM>::calculate(text.as_bytes());
        write!(f, "{text}.{checksum:04x}")
    }
}

impl FromStr for Transfer {
    type Err = Error;

    /// White space around the text is ignored. Anything else that differs is
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput).
    fn from_str(text: &str) -> Result<Self, Error> {
        let (text, decode) = (text.trim(), |it| {
            Some(percent_decode_str(it).decode_utf8().ok()?.into())
        });
        let read = || {
            let [_, prefix, name, token, _] = Vec::from_iter(text.splitn(5, '.'))[..] else {
                return None;
            };
            let token = token
                .parse()
                .ok()
                .filter(|it| (2..MAX_TOKEN as u64).contains(it))?;
            Some(Self {
                prefix: decode(prefix)?,
                name: decode(name)?,
                token,
            })
        };
        read().filter(|it| it.to_string() == text).ok_or_else(|| {
            let remedy = "pass on the whole text of the Transfer, unchanged";
            Error::invalid("the text is not a lock's transfer, or is damaged", remedy)
        })
    }
}

impl LockGuard {
    /// Gives the lock up to whoever [accepts](Mutex::accept) the transfer within the `window`, which
    /// is 1 ms to 24 h.
    ///
    /// This lease ends first, with [`Transferred`](LossReason::Transferred). The key then stays for the
    /// window with nobody renewing it, so no waiter comes between. If nobody accepts, the lock comes
    /// free when the window ends. A `min_hold` does not apply.
    ///
    /// # Errors
    ///
    /// The guard is gone after any error.
    ///
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) for another window, another kind of lock than
    ///   [`Client::mutex`](crate::Client::mutex), or an owner's guard that has others nested with it.
    ///   On a quorum, [`Unsupported`](crate::ErrorKind::Unsupported). The guard is dropped as usual.
    /// - [`Lost`](crate::ErrorKind::Lost) if the lock was not held throughout.
    /// - Any other leaves it unknown whether the lock stays taken for the window.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped after its first poll, the lock may stay taken for the window.
    pub async fn transfer(self, window: Duration) -> Result<Transfer, Error> {
        let lease = self.lease();
        let refuse = |cause: String, remedy| Err(Error::invalid(cause, remedy).about(lease.name()));
        if !WINDOWS.contains(&window) {
            return refuse(
                format!("the transfer's window is {window:?}"),
                "use a window of 1 ms to 24 h",
            );
        }
        let kind = lease.state.kind();
        if !kind.is_plain_mutex() && !matches!(kind, ClaimKind::Accept { .. }) {
            let cause = format!(
                "{} cannot be transferred",
                lease.state.kind().properties().called
            );
            return refuse(cause, "use a mutex");
        }
        let offer = Op::Offer(Box::new(lease.state.grant()), window);
        if lease.watchdog.upgrade().is_some_and(|it| it.is_quorum) {
            return Err(Error::not_on_a_quorum(offer.properties().called).about(lease.name()));
        }
        let Some(guard) = self.into_raw() else {
            return refuse(
                "its owner has other guards of it".into(),
                "drop those before the transfer",
            );
        };
        guard
            .end(LossReason::Transferred, Some(Box::new(offer)))
            .await?;
        let (prefix, name) = (lease.state.key().prefix().into(), lease.name().into());
        Ok(Transfer {
            prefix,
            name,
            token: lease.state.grant_token(),
        })
    }
}

impl Mutex {
    /// Takes the lock that a [`Transfer`] stands for, ahead of all waiters, with this mutex's options
    /// and a higher fencing token. It works once, and a lost reply does not use it up.
    ///
    /// # Errors
    ///
    /// - [`Lost`](crate::ErrorKind::Lost) if the window has ended, or the transfer has been accepted already.
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is for another name or prefix, or this is an
    ///   owner's mutex or a Redisson lock. Then it can still be accepted.
    /// - [`Unavailable`](crate::ErrorKind::Unavailable) if there is no answer within the TTL, or the
    ///   request timeout if that is longer. Try again with a clone. That gives `Lost` if the server had
    ///   granted it, since the client then releases it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future releases a grant that was on its way, which uses the transfer up.
    pub async fn accept(&self, transfer: Transfer) -> Result<LockGuard, Error> {
        let (
            lock,
            Transfer {
                prefix,
                name,
                token,
            },
        ) = (&self.0.options.lock, transfer);
        let error = if !lock.kind.is_plain_mutex() || self.0.owner.is_some() {
            Error::invalid(
                "an owner's mutex or a Redisson lock cannot accept a transfer",
                "use Client::mutex",
            )
        } else if name != lock.key.name() {
            Error::invalid(
                format!("the transfer is for lock {name:?}"),
                "accept it under that name",
            )
        } else if prefix != lock.key.prefix() {
            let cause = format!("the transfer is from a client with the prefix {prefix:?}");
            Error::invalid(cause, "accept it with a client that has that prefix")
        } else if let Some(guard) = self
            .0
            .as_kind(ClaimKind::Accept { token })
            .try_take()
            .await?
        {
            return Ok(guard);
        } else {
            let cause = "the transfer's window has ended, or it has been accepted already";
            Error::lost(LossReason::Vanished).with_cause(cause)
        };
        Err(error.about(lock.key.name()))
    }
}
