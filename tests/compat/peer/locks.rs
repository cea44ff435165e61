//! Takes locks of every kind, and keeps their guards.

use std::cell::RefCell;
use std::collections::HashMap;

use leasehold::{Client, Error, Lease, LockGuard, MultiGuard, MultiLock, Mutex, Owner};
use leasehold::{RwLock, Semaphore};

use crate::request::{Id, Kind, Lock, PERMITS, sibling};

enum Guard {
    One(LockGuard),
    Many(MultiGuard),
}

impl Guard {
    fn leases(&self) -> Vec<Lease> {
        match self {
            Self::One(guard) => vec![guard.lease()],
            Self::Many(guard) => guard.leases().to_vec(),
        }
    }
}

pub struct Locks {
    client: Client,
    owner: Owner,
    guards: RefCell<HashMap<Id, Guard>>,
}

impl Locks {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            owner: client.owner(),
            guards: RefCell::default(),
        }
    }

    pub async fn lock(&self, id: Id, lock: &Lock) -> Result<Vec<u64>, Error> {
        let guard = match lock.kind {
            Kind::Mutex | Kind::Owned | Kind::Redisson => {
                Guard::One(self.mutex(lock).lock().await?)
            }
            Kind::Read => Guard::One(self.rwlock(lock).read().await?),
            Kind::Write => Guard::One(self.rwlock(lock).write().await?),
            Kind::Permits(count) => Guard::One(self.semaphore(lock).acquire_many(count).await?),
            Kind::Multi => Guard::Many(self.multi(lock).lock().await?),
        };
        Ok(self.keep(id, guard))
    }

    pub async fn try_lock(&self, id: Id, lock: &Lock) -> Result<Option<Vec<u64>>, Error> {
        let guard = match lock.kind {
            Kind::Mutex | Kind::Owned | Kind::Redisson => {
                self.mutex(lock).try_lock().await?.map(Guard::One)
            }
            Kind::Read => self.rwlock(lock).try_read().await?.map(Guard::One),
            Kind::Write => self.rwlock(lock).try_write().await?.map(Guard::One),
            Kind::Permits(count) => {
                let semaphore = self.semaphore(lock);
                semaphore.try_acquire_many(count).await?.map(Guard::One)
            }
            Kind::Multi => self.multi(lock).try_lock().await?.map(Guard::Many),
        };
        Ok(guard.map(|guard| self.keep(id, guard)))
    }

    pub async fn downgrade(&self, id: Id, writer: Id, lock: &Lock) -> Result<Vec<u64>, Error> {
        let Guard::One(writer) = self.take(writer) else {
            panic!("a multi-lock cannot be downgraded");
        };
        let reader = self.rwlock(lock).downgrade(writer).await?;
        Ok(self.keep(id, Guard::One(reader)))
    }

    pub async fn release(&self, id: Id) -> Result<(), Error> {
        match self.take(id) {
            Guard::One(guard) => guard.release().await,
            Guard::Many(guard) => guard.release().await,
        }
    }

    /// The lease on the guard's first name.
    pub fn lease(&self, id: Id) -> Lease {
        self.guards.borrow()[&id].leases().remove(0)
    }

    /// Gives the guard's tokens.
    fn keep(&self, id: Id, guard: Guard) -> Vec<u64> {
        let tokens = guard.leases().iter().map(Lease::fencing_token).collect();
        self.guards.borrow_mut().insert(id, guard);
        tokens
    }

    fn take(&self, id: Id) -> Guard {
        self.guards.borrow_mut().remove(&id).expect("a guard")
    }

    fn mutex(&self, lock: &Lock) -> Mutex {
        let mutex = match lock.kind {
            Kind::Owned => self.owner.mutex(&lock.name),
            Kind::Redisson => self.client.redisson_lock(&lock.name),
            _ => self.client.mutex(&lock.name),
        };
        mutex.ttl(lock.ttl).min_hold(lock.min_hold)
    }

    fn rwlock(&self, lock: &Lock) -> RwLock {
        let rwlock = self.client.rwlock(&lock.name);
        rwlock.ttl(lock.ttl).min_hold(lock.min_hold)
    }

    fn semaphore(&self, lock: &Lock) -> Semaphore {
        let semaphore = self.client.semaphore(&lock.name, PERMITS);
        semaphore.ttl(lock.ttl).min_hold(lock.min_hold)
    }

    fn multi(&self, lock: &Lock) -> MultiLock {
        let multi = self.client.multi_lock([&lock.name, &sibling(&lock.name)]);
        multi.ttl(lock.ttl).min_hold(lock.min_hold)
    }
}
