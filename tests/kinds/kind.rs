//! Every kind of lock behind one set of calls, so that one test can run on them all.

#![allow(dead_code, reason = "each test binary uses its own share")]

use std::time::Duration;

use leasehold::{Client, Error, Lease, LockGuard, MultiGuard};

use crate::support::promptly;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mutex,
    /// The mutex of a new owner for each call.
    Owned,
    /// The name, and another that sorts before it.
    Multi,
    Redisson,
    Read,
    Write,
    /// Two permits of three.
    Permits,
}

impl Kind {
    pub const ALL: [Self; 7] = {
        use Kind::*;
        [Mutex, Owned, Multi, Redisson, Read, Write, Permits]
    };

    pub fn lock(self, client: &Client, name: &str) -> Lock {
        Lock {
            kind: self,
            client: client.clone(),
            name: name.to_owned(),
            ttl: None,
            min_hold: Duration::ZERO,
        }
    }

    /// A kind that this one keeps out.
    pub fn rival(self) -> Self {
        match self {
            Self::Read => Self::Write,
            other => other,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Lock {
    kind: Kind,
    client: Client,
    name: String,
    ttl: Option<Duration>,
    min_hold: Duration,
}

/// Calls one of the methods given, whichever suits the lock's kind.
macro_rules! call {
    ($lock:ident, $mutex:ident, $read:ident, $write:ident, $many:ident $(, $arg:ident)?) => {{
        macro_rules! set {
            ($handle:expr) => {{
                let handle = $handle.min_hold($lock.min_hold);
                match $lock.ttl {
                    Some(ttl) => handle.ttl(ttl),
                    None => handle,
                }
            }};
        }
        let (client, name) = (&$lock.client, $lock.name.as_str());
        match $lock.kind {
            Kind::Mutex => set!(client.mutex(name)).$mutex($($arg)?).await?.wrap(),
            Kind::Owned => set!(client.owner().mutex(name)).$mutex($($arg)?).await?.wrap(),
            Kind::Redisson => set!(client.redisson_lock(name)).$mutex($($arg)?).await?.wrap(),
            Kind::Read => set!(client.rwlock(name)).$read($($arg)?).await?.wrap(),
            Kind::Write => set!(client.rwlock(name)).$write($($arg)?).await?.wrap(),
            Kind::Permits => set!(client.semaphore(name, 3)).$many(2, $($arg)?).await?.wrap(),
            Kind::Multi => {
                let other = format!("!{}", name.chars().take(200).collect::<String>());
                set!(client.multi_lock([name, &other])).$mutex($($arg)?).await?.wrap()
            }
        }
    }};
}

impl Lock {
    pub fn ttl(self, ttl: Duration) -> Self {
        let ttl = Some(ttl);
        Self { ttl, ..self }
    }

    pub fn min_hold(self, min_hold: Duration) -> Self {
        Self { min_hold, ..self }
    }

    /// The future owns what it needs, so it can be spawned.
    pub fn lock(&self) -> impl Future<Output = Result<Guard, Error>> + Send + use<> {
        let lock = self.clone();
        Box::pin(async move { Ok(call!(lock, lock, read, write, acquire_many)) })
    }

    pub async fn lock_timeout(&self, timeout: Duration) -> Result<Guard, Error> {
        Ok(call!(
            self,
            lock_timeout,
            read_timeout,
            write_timeout,
            acquire_many_timeout,
            timeout
        ))
    }

    pub async fn try_lock(&self) -> Result<Option<Guard>, Error> {
        Ok(call!(self, try_lock, try_read, try_write, try_acquire_many))
    }

    /// Takes a lock that is free, or is about to be.
    pub async fn hold(&self) -> Guard {
        let guard = promptly(&format!("{self:?}"), self.lock()).await;
        guard.unwrap_or_else(|error| panic!("{self:?}: {error:?}"))
    }

    /// Whether one attempt finds the lock taken.
    pub async fn is_busy(&self) -> bool {
        let guard = self.try_lock().await;
        (guard.unwrap_or_else(|error| panic!("{self:?}: {error:?}"))).is_none()
    }
}

#[derive(Debug)]
pub enum Guard {
    One(LockGuard),
    Many(MultiGuard),
}

impl Guard {
    /// The lease of the name that the lock was made with.
    pub fn lease(&self) -> Lease {
        match self {
            Self::One(guard) => guard.lease(),
            Self::Many(guard) => guard.leases()[1].clone(),
        }
    }

    pub async fn release(self) -> Result<(), Error> {
        match self {
            Self::One(guard) => guard.release().await,
            Self::Many(guard) => guard.release().await,
        }
    }
}

trait Wrap {
    type Wrapped;
    fn wrap(self) -> Self::Wrapped;
}

impl Wrap for LockGuard {
    type Wrapped = Guard;
    fn wrap(self) -> Guard {
        Guard::One(self)
    }
}

impl Wrap for MultiGuard {
    type Wrapped = Guard;
    fn wrap(self) -> Guard {
        Guard::Many(self)
    }
}

impl<T: Wrap> Wrap for Option<T> {
    type Wrapped = Option<T::Wrapped>;
    fn wrap(self) -> Self::Wrapped {
        self.map(T::wrap)
    }
}
