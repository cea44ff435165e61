//! A worker process: lock, read, work, write, release, and again.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use leasehold::testing::{History, Hold};
use leasehold::{Client, Error, ErrorKind, LockGuard, Mutex};
use tokio::time::{sleep, timeout};

use crate::register::{Register, Stage};
use crate::{NAME, TTL, stalls, wait_until};

pub fn label(index: usize) -> String {
    format!("worker {}", index + 1)
}

pub async fn main([index, url, register, history, seed, work_ms]: [String; 6]) -> Result<()> {
    let threads = || stalls::threads(std::process::id()).count();
    let threads_before = threads();
    let mut worker = Worker {
        index: index.parse()?,
        register: Register::connect(&register)?,
        rng: Rng::with_seed(seed.parse()?),
        work_ms: work_ms.parse()?,
    };
    let history = History::open(&history)?;
    // Lazy, because a worker may start in the middle of a storm.
    let client = Client::builder(&url).ttl(TTL).connect_lazy()?;
    let mutex = client.mutex(NAME);
    println!("started {}", std::process::id());

    let who = label(worker.index);
    while !worker.register.has_reached(Stage::StopWorking)? {
        match history
            .exclusive(&who, NAME, acquire(&mutex, &mut worker.rng))
            .await
        {
            Ok(hold) => worker.increment(hold).await?,
            Err(None) => {}
            Err(Some(error)) => tolerate(error, [ErrorKind::Timeout, ErrorKind::Unavailable])?,
        }
    }

    // The client lives on for now, so that anything it still renews shows on the server.
    println!("idle");
    wait_until("the run ends", || {
        Ok(worker.register.has_reached(Stage::ShutDown)?.then_some(()))
    })?;
    client.shutdown().await;
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    ensure!(
        tasks == 0,
        "{tasks} tasks are left on the application's runtime"
    );
    wait_until("the client's thread ends", || {
        Ok((threads() == threads_before).then_some(()))
    })?;
    println!("clean");
    // Exiting would close any connection that the client has left open.
    std::future::pending().await
}

/// Asks for the lock in one of the ways that there are. `Err(None)` is giving up without an error.
async fn acquire(mutex: &Mutex, rng: &mut Rng) -> Result<LockGuard, Option<Error>> {
    let limit = Duration::from_micros(rng.u64(..40_000));
    match rng.u8(..10) {
        0 => mutex.try_lock().await?.ok_or(None),
        1 => Ok(mutex.lock_timeout(limit).await?),
        2 => Ok(timeout(limit, mutex.lock()).await.map_err(|_| None)??),
        _ => Ok(mutex.lock().await?),
    }
}

fn tolerate(error: Error, kinds: [ErrorKind; 2]) -> Result<()> {
    ensure!(
        kinds.contains(&error.kind()),
        "no fault explains this error: {error:?}"
    );
    Ok(())
}

struct Worker {
    index: usize,
    register: Register,
    rng: Rng,
    work_ms: u64,
}

impl Worker {
    async fn increment(&mut self, hold: Hold) -> Result<()> {
        let token = hold.fencing_token();
        if let Some(reading) = self.register.read(token, self.index)? {
            match reading.long_hold {
                Some(length) => sleep(length).await,
                None => sleep(Duration::from_millis(self.rng.u64(..=self.work_ms))).await,
            }
            // Careless on purpose: it writes even after a loss, and leaves the rest to the fence.
            let write = async {
                match self.register.write(token, self.index, reading.value + 1) {
                    Ok(true) => Ok(()),
                    Ok(false) => Err(None),
                    Err(error) => Err(Some(error)),
                }
            };
            if let Err(Some(error)) = hold.write(write).await {
                return Err(error);
            }
        }
        if self.rng.bool() {
            drop(hold);
        } else if let Err(error) = hold.release().await {
            tolerate(error, [ErrorKind::Lost, ErrorKind::Unavailable])?;
        }
        Ok(())
    }
}
