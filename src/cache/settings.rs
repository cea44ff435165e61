//! A cache's options, their limits, and the entries that they make.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{LockOptions, check_ttl};
use crate::error::Error;
use crate::protocol::{ClaimKind, Key, Lock, MAX_NAME_BYTES, NewEntry};

/// The server copies a value in one step, during which it renews no lock.
const MAX_VALUE_BYTES: usize = 4 << 20;
const MAX_ENTRY_TTL: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);
const DEFAULT_ABSENT_TTL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) name: Arc<str>,
    pub(super) ttl: Duration,
    pub(super) absent_ttl: Option<Duration>,
    pub(super) jitter: f64,
    pub(super) stale_for: Duration,
    pub(super) lease_ttl: Duration,
    pub(super) load_timeout: Option<Duration>,
    pub(super) wait_timeout: Option<Duration>,
    pub(super) load_when_unavailable: bool,
}

impl Settings {
    pub(super) fn new(name: &str, lease_ttl: Duration) -> Self {
        Self {
            name: name.into(),
            ttl: Duration::from_secs(300),
            absent_ttl: None,
            jitter: 0.1,
            stale_for: Duration::ZERO,
            lease_ttl,
            load_timeout: None,
            wait_timeout: None,
            load_when_unavailable: false,
        }
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.check_length("name", &self.name)?;
        self.check_options().map_err(|error| self.about(error))
    }

    pub(super) fn check_length(&self, what: &str, text: &str) -> Result<(), Error> {
        if (1..=MAX_NAME_BYTES).contains(&text.len()) {
            return Ok(());
        }
        let cause = format!("the cache's {what} is {} bytes long", text.len());
        Err(self.about(Error::invalid(cause, "use 1 to 1,024 bytes")))
    }

    pub(super) fn about(&self, error: Error) -> Error {
        error.about_entry(&self.name.chars().take(40).collect::<String>())
    }

    /// The key as its caller gave it.
    pub(super) fn key_in<'a>(&self, entry: &'a Key) -> &'a str {
        &entry.name()[self.name.len() + 1..]
    }

    /// The claim on the load of an entry.
    pub(super) fn claim_on(&self, entry: &Key) -> LockOptions {
        let (key, kind, ttl) = (entry.clone(), ClaimKind::Load, self.lease_ttl);
        let mut options = LockOptions::new(Lock { key, kind, ttl });
        // This frees the load even if the loader blocks its thread, where no timeout can reach it.
        options.limits_mut().max_hold = self.load_timeout;
        options
    }

    fn check_options(&self) -> Result<(), Error> {
        if !(0.0..1.0).contains(&self.jitter) {
            let cause = format!("the jitter is {}", self.jitter);
            return Err(Error::invalid(cause, "use a fraction from 0 to below 1"));
        }
        let longest = self.ttl.max(self.absent_ttl()).max(self.stale_for);
        if longest > MAX_ENTRY_TTL {
            let cause = format!("a ttl, absent_ttl or stale_for is {longest:?}");
            return Err(Error::invalid(cause, "use at most ten years"));
        }
        if self.load_timeout == Some(Duration::ZERO) {
            let cause = "a load_timeout of zero would cancel every load";
            return Err(Error::invalid(cause, "leave it unset for no limit"));
        }
        check_ttl(self.lease_ttl).map_err(|error| error.leading_to("the lease_ttl is not valid"))
    }

    fn absent_ttl(&self) -> Duration {
        (self.absent_ttl).unwrap_or((self.ttl / 10).min(DEFAULT_ABSENT_TTL))
    }

    /// The entry for an encoded value, or for a row that does not exist. Jitter only shortens, so a
    /// TTL stays a bound on how old a fresh entry can be. `draw` is a random number from 0 to 1.
    pub(super) fn new_entry(&self, value: Option<Vec<u8>>, draw: f64) -> Result<NewEntry, Error> {
        let ttl = match &value {
            Some(bytes) if bytes.len() > MAX_VALUE_BYTES => {
                let cause = format!("the value is {} bytes long when encoded", bytes.len());
                return Err(Error::invalid(cause, "keep it to 4 MiB, or split it"));
            }
            Some(_) => self.ttl,
            None => self.absent_ttl(),
        };
        Ok(NewEntry {
            value: value.map(Arc::from),
            fresh_for: ttl.mul_f64(1.0 - self.jitter * draw),
            stale_for: self.stale_for,
        })
    }
}
