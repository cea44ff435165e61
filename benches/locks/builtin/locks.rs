//! leasehold's kinds of lock.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use leasehold::{Client, LockGuard};

use crate::worker::LockClient;

pub struct Mutexes {
    pub client: Client,
    pub local_turns: u32,
}

impl LockClient for Mutexes {
    type Lock = leasehold::Mutex;
    type Guard = LockGuard;

    fn handle(&self, name: String) -> Result<Self::Lock> {
        Ok(self.client.mutex(name).local_turns(self.local_turns))
    }

    async fn lock(&self, lock: &Self::Lock) -> Result<Self::Guard> {
        Ok(lock.lock().await?)
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        Ok(guard.release().await?)
    }

    fn is_lost(guard: &Self::Guard) -> bool {
        !guard.is_held()
    }
}

pub struct ReadWrite {
    pub client: Client,
    /// One of this many turns writes. With 0, none does.
    pub write_every: u32,
}

impl LockClient for ReadWrite {
    /// With the number of its next turn.
    type Lock = (leasehold::RwLock, AtomicU32);
    /// With its letter in the journal.
    type Guard = (LockGuard, u8);

    fn handle(&self, name: String) -> Result<Self::Lock> {
        // A random start, so that the tasks do not all write at once.
        let turn = fastrand::u32(..=self.write_every);
        Ok((self.client.rwlock(name), turn.into()))
    }

    async fn lock(&self, (lock, turn): &Self::Lock) -> Result<Self::Guard> {
        Ok(
            match turn.fetch_add(1, Relaxed).checked_rem(self.write_every) {
                Some(0) => (lock.write().await?, b'X'),
                _ => (lock.read().await?, b'S'),
            },
        )
    }

    async fn release(&self, (guard, _): Self::Guard) -> Result<()> {
        Ok(guard.release().await?)
    }

    fn is_lost((guard, _): &Self::Guard) -> bool {
        !guard.is_held()
    }

    fn letter((_, letter): &Self::Guard) -> Option<u8> {
        Some(*letter)
    }
}

pub struct Permits {
    pub client: Client,
    pub permits: u32,
}

impl LockClient for Permits {
    type Lock = leasehold::Semaphore;
    type Guard = LockGuard;

    fn handle(&self, name: String) -> Result<Self::Lock> {
        Ok(self.client.semaphore(name, self.permits))
    }

    async fn lock(&self, semaphore: &Self::Lock) -> Result<Self::Guard> {
        Ok(semaphore.acquire().await?)
    }

    async fn release(&self, guard: Self::Guard) -> Result<()> {
        Ok(guard.release().await?)
    }

    fn is_lost(guard: &Self::Guard) -> bool {
        !guard.is_held()
    }

    fn letter(_: &Self::Guard) -> Option<u8> {
        Some(b'S')
    }
}
