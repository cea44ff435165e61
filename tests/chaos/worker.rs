//! A worker process: lock, read, work, write, release, and again.

use std::pin::pin;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use fastrand::Rng;
use leasehold::testing::{History, Hold};
use leasehold::{Client, Error, ErrorKind, Lease, LossReason};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::register::{Loss, Order, Pass, Register};
use crate::settings::{Layout, Scenario};
use crate::workload::{Ask, Grant};
use crate::{LONG_TTL, TTL, load, stalls, wait_until};

/// Some errors come at once, and asking again at once would take a whole core.
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_millis(50);

/// What a worker is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
    pub index: usize,
    pub scenario: Scenario,
    pub url: String,
    pub register: String,
    pub history: String,
    pub seed: u64,
    pub work: Duration,
    pub crowd: usize,
}

pub fn label(index: usize) -> String {
    format!("worker {}", index + 1)
}

pub async fn main(brief: &str) -> Result<()> {
    let threads = || stalls::threads(process::id()).count();
    let threads_before = threads();
    let brief: Brief = serde_json::from_str(brief)?;
    let history = History::open(&brief.history)?;
    let client = Client::builder(&brief.url)
        .ttl(TTL)
        .max_ttl(TTL)
        .min_replicas(brief.scenario.min_replicas)
        // Lazy, because a worker may start in the middle of a storm.
        .connect_lazy()?;
    let (its_brief, its_client) = (brief.clone(), client.clone());
    let loads = thread::spawn(move || {
        if let Err(error) = load::serve(&its_brief, &its_client) {
            eprintln!("Error: {error:?}");
            process::exit(1);
        }
    });
    let mut worker = Worker {
        ttl: TTL,
        register: Register::connect(&brief.register)?,
        rng: Rng::with_seed(brief.seed),
        brief,
    };
    println!("started {}", process::id());
    worker.work(&client, &history).await?;
    worker.register.order_load(worker.brief.index, None)?;
    ensure!(loads.join().is_ok(), "the load panicked");

    // The client lives on for now, so that anything it still renews shows on the server.
    println!("idle");
    wait_until("the run ends", || {
        Ok((worker.register.order()? == Order::ShutDown).then_some(()))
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

struct Worker {
    brief: Brief,
    register: Register,
    rng: Rng,
    /// That of the latest request.
    ttl: Duration,
}

impl Worker {
    async fn work(&mut self, client: &Client, history: &History) -> Result<()> {
        let (who, scenario) = (&label(self.brief.index), self.brief.scenario);
        loop {
            let (ttl, whole_only) = match self.register.order()? {
                Order::Work => (TTL, false),
                Order::OutlastAFailover => (LONG_TTL, false),
                Order::TakeOver => (TTL, true),
                Order::StopWorking | Order::ShutDown => return Ok(()),
            };
            self.ttl = ttl;
            let ask = Ask {
                client,
                history,
                who,
                ttl,
                whole_only,
            };
            match ask.send(scenario.lock, &mut self.rng).await {
                Ok(grant) => self.spend(grant).await?,
                Err(None) => continue,
                Err(Some(error)) if error.kind() == ErrorKind::Timeout => continue,
                Err(Some(error)) => {
                    tolerate(&self.brief, error)?;
                    sleep(PAUSE_AFTER_AN_ERROR).await;
                }
            }
            // A quorum has no queue, so a worker that came straight back would starve the others.
            if scenario.layout == Layout::Quorum {
                sleep(self.brief.work.mul_f64(2.0 * self.rng.f64())).await;
            }
        }
    }

    async fn spend(&mut self, grant: Grant) -> Result<()> {
        let released = match grant {
            Grant::Whole(hold, downgrade) => {
                self.increment(&hold, hold.lost(), &[hold.lease()]).await?;
                match downgrade {
                    Some(lock) => match hold.downgrade(&lock).await {
                        Ok(hold) => self.share(hold).await?,
                        Err(error) => Err(error),
                    },
                    None => self.let_go(hold.release()).await,
                }
            }
            Grant::Part(hold) => self.share(hold).await?,
            Grant::Names(hold) => {
                self.increment(&hold, hold.lost(), hold.leases()).await?;
                self.let_go(hold.release()).await
            }
        };
        match released {
            Err(error) if error.kind() != ErrorKind::Lost => tolerate(&self.brief, error),
            _ => Ok(()),
        }
    }

    async fn share(&mut self, hold: Hold) -> Result<Result<(), Error>> {
        self.increment(&hold, hold.lost(), &[]).await?;
        Ok(self.let_go(hold.release()).await)
    }

    /// Dropping a release that has not begun drops the guard.
    async fn let_go(
        &mut self,
        release: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        if self.rng.bool() {
            release.await
        } else {
            Ok(())
        }
    }

    /// Adds one to the value of each name that the worker has to itself.
    async fn increment<G>(
        &mut self,
        hold: &Hold<G>,
        lost: impl Future<Output = LossReason>,
        leases: &[Lease],
    ) -> Result<()> {
        let token = |lease: &Lease| (lease.name().to_owned(), lease.fencing_token());
        let pass = Pass {
            worker: self.brief.index,
            is_whole: leases.len() == self.brief.scenario.lock.names().len(),
            tokens: leases.iter().map(token).collect(),
        };
        let Some(reading) = self.register.read(&pass)? else {
            return Ok(());
        };
        let length = match reading.long_hold {
            Some(length) => Some(length),
            None if !pass.is_whole && self.register.order()? == Order::TakeOver => None,
            None => Some(self.brief.work.mul_f64(self.rng.f64())),
        };
        if let Some(length) = length {
            keep(&self.brief, self.ttl, lost, sleep(length)).await?;
        }
        if leases.is_empty() {
            return Ok(());
        }
        // Careless on purpose: it writes even after a loss, and leaves the rest to the fence.
        let write = async {
            match self
                .register
                .write(&pass, reading.values.iter().map(|value| value + 1))
            {
                Ok(true) => Ok(()),
                Ok(false) => Err(None),
                Err(error) => Err(Some(error)),
            }
        };
        hold.write(write).await.err().flatten().map_or(Ok(()), Err)
    }
}

/// Does `work` to its end, and tells the run at once if the lease is `lost` meanwhile.
pub async fn keep<T>(
    brief: &Brief,
    ttl: Duration,
    lost: impl Future<Output = LossReason>,
    work: impl Future<Output = T>,
) -> Result<T> {
    let mut work = pin!(work);
    let reason = tokio::select! {
        biased;
        reason = lost => format!("{reason:?}"),
        done = &mut work => return Ok(done),
    };
    let worker = brief.index;
    Register::connect(&brief.register)?.report(&Loss {
        worker,
        ttl,
        reason,
    })?;
    Ok(work.await)
}

pub fn tolerate(brief: &Brief, error: Error) -> Result<()> {
    let is_explained = match error.kind() {
        ErrorKind::Unavailable => true,
        ErrorKind::NotReplicated => brief.scenario.min_replicas > 0,
        _ => false,
    };
    ensure!(is_explained, "no fault explains this error: {error:?}");
    Ok(())
}
