//! Making many calls, and counting their answers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use leasehold::{Error, ErrorKind};
use tokio::sync::Barrier;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

use crate::report;

/// How many calls succeeded, and how many failed with each kind of error.
#[derive(Default)]
pub struct Tally {
    successes: AtomicUsize,
    failures: Mutex<foldhash::HashMap<ErrorKind, usize>>,
}

impl Tally {
    pub fn add<T>(&self, answer: &Result<T, Error>) {
        match answer {
            Ok(_) => _ = self.successes.fetch_add(1, Relaxed),
            Err(error) => self.add_failure(error.kind()),
        }
    }

    fn add_failure(&self, kind: ErrorKind) {
        *self.failures().entry(kind).or_default() += 1;
    }

    fn successes(&self) -> usize {
        self.successes.load(Relaxed)
    }

    pub fn failures_of(&self, kind: ErrorKind) -> usize {
        self.failures().get(&kind).copied().unwrap_or(0)
    }

    pub fn has_failures(&self) -> bool {
        !self.failures().is_empty()
    }

    /// Successes a second, over the next `length`.
    pub async fn rate(&self, length: Duration) -> f64 {
        let (began, before) = (Instant::now(), self.successes());
        sleep(length).await;
        (self.successes() - before) as f64 / began.elapsed().as_secs_f64()
    }

    fn failures(&self) -> MutexGuard<'_, foldhash::HashMap<ErrorKind, usize>> {
        self.failures.lock().expect("counting does not panic")
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |(kind, count): (&ErrorKind, &usize)| (format!("{kind:?}"), *count);
        write!(f, "{} `Ok`", self.successes())?;
        for (kind, count) in BTreeMap::from_iter(self.failures().iter().map(named)) {
            write!(f, ", {count} `{kind}`")?;
        }
        Ok(())
    }
}

/// Tasks that each lock and release a mutex without a pause.
pub struct ClosedLoop {
    pub answers: Arc<Tally>,
    tasks: JoinSet<()>,
}

impl ClosedLoop {
    /// One task for each mutex. Returns once all are running.
    pub async fn start(mutexes: impl ExactSizeIterator<Item = leasehold::Mutex>) -> Self {
        let answers = Arc::new(Tally::default());
        let started = Arc::new(Barrier::new(mutexes.len() + 1));
        let mut tasks = JoinSet::new();
        for mutex in mutexes {
            let (answers, started) = (answers.clone(), started.clone());
            tasks.spawn(async move {
                started.wait().await;
                loop {
                    answers.add(&async { mutex.lock().await?.release().await }.await);
                    // Calls that fail at once must not keep the task from being stopped.
                    tokio::task::coop::consume_budget().await;
                }
            });
        }
        started.wait().await;
        Self { answers, tasks }
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}

/// Calls that start on a schedule, however many earlier ones are unanswered.
pub struct OpenLoop {
    pub per_second: f64,
    pub warm_up: Duration,
    pub length: Duration,
}

/// The rates are calls a second. `answers` and `slowest` include the warm-up.
pub struct Throughput {
    pub offered: f64,
    pub completed: f64,
    answers: Arc<Tally>,
    slowest: Duration,
}

impl Throughput {
    pub fn describe_answers(&self) -> String {
        format!(
            "{}; the slowest took {}",
            self.answers,
            report::time(self.slowest)
        )
    }
}

impl OpenLoop {
    /// `call` gets the call's number. Returns once every call has been answered.
    pub async fn run<F>(&self, call: impl Fn(usize) -> F) -> Throughput
    where
        F: Future<Output = Result<(), ErrorKind>> + Send + 'static,
    {
        let (answers, tasks) = (Arc::new(Tally::default()), TaskTracker::new());
        let slowest_micros = Arc::new(AtomicU64::new(0));
        let (began, mut started) = (Instant::now(), 0);
        let offer = async {
            while began.elapsed() < self.warm_up + self.length {
                let due = (began.elapsed().as_secs_f64() * self.per_second) as usize;
                for number in started..due {
                    let (call, answers) = (call(number), answers.clone());
                    let (asked, slowest_micros) = (Instant::now(), slowest_micros.clone());
                    tasks.spawn(async move {
                        match call.await {
                            Ok(()) => answers.add(&Ok(())),
                            Err(kind) => answers.add_failure(kind),
                        }
                        slowest_micros.fetch_max(asked.elapsed().as_micros() as u64, Relaxed);
                    });
                }
                started = due;
                sleep(Duration::from_millis(1)).await;
            }
            started as f64 / began.elapsed().as_secs_f64()
        };
        let measure = async {
            sleep(self.warm_up).await;
            answers.rate(self.length).await
        };
        let (offered, completed) = tokio::join!(offer, measure);
        tasks.close();
        tasks.wait().await;
        Throughput {
            offered,
            completed,
            answers,
            slowest: Duration::from_micros(slowest_micros.load(Relaxed)),
        }
    }
}

/// Polls until `condition` holds. The row's time limit ends a wait in vain.
pub async fn until(mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    while !condition().await? {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
