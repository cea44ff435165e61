//! The loads that a worker puts on a library. `benches/README.md` defines their arguments.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use super::args::CommandArgs;
use super::client::LockClient;

/// How many acquires `hold` has in flight.
const HOLD_TASKS: usize = 256;

struct CyclePlan {
    start: Instant,
    end: Instant,
    work: Duration,
    pause: Duration,
    /// Present when the tasks share one name.
    exclusion: Option<ExclusionFile>,
}

/// The file on which holders leave the evidence of their exclusion, opened in both ways.
struct ExclusionFile {
    counter: File,
    journal: File,
}

#[derive(Default)]
struct CycleStats {
    turns: u64,
    cycle_times: Vec<Duration>,
    longest_wait: Duration,
}

pub(super) async fn cycle<L: LockClient>(
    library: &Arc<L>,
    args: &mut CommandArgs<'_>,
) -> Result<String> {
    let name: String = args.next()?;
    let tasks: usize = args.next()?;
    let start = args.instant()?;
    let plan = Arc::new(CyclePlan {
        start,
        end: start + args.micros()?,
        work: args.micros()?,
        pause: args.micros()?,
        exclusion: args.path().map(ExclusionFile::open).transpose()?,
    });

    let mut running = JoinSet::new();
    for task in 0..tasks {
        let name = match plan.exclusion {
            Some(_) => format!("{name}-0"),
            None => format!("{name}-{task}"),
        };
        running.spawn(take_turns(library.clone(), name, plan.clone()));
    }
    let mut all = CycleStats::default();
    while let Some(stats) = running.join_next().await {
        let stats = stats??;
        all.turns += stats.turns;
        all.cycle_times.extend(stats.cycle_times);
        all.longest_wait = all.longest_wait.max(stats.longest_wait);
    }
    all.cycle_times.sort_unstable();
    let grants = all.cycle_times.len();
    let median = all.cycle_times.get(grants / 2).copied().unwrap_or_default();
    Ok(format!(
        "turns={} grants={grants} median_ns={} longest_wait_ns={}",
        all.turns,
        median.as_nanos(),
        all.longest_wait.as_nanos()
    ))
}

async fn take_turns<L: LockClient>(
    library: Arc<L>,
    name: String,
    plan: Arc<CyclePlan>,
) -> Result<CycleStats> {
    let lock = library.handle(name)?;
    let mut stats = CycleStats::default();
    loop {
        let asked = Instant::now();
        if asked >= plan.end {
            return Ok(stats);
        }
        let guard = library.lock(&lock).await?;
        let granted = Instant::now();
        if let Some(exclusion) = &plan.exclusion {
            exclusion.work(L::letter(&guard), plan.work)?;
        }
        library.release(guard).await?;

        stats.turns += 1;
        if (plan.start..plan.end).contains(&granted) {
            stats.cycle_times.push(asked.elapsed());
        }
        let wait = granted.saturating_duration_since(asked.max(plan.start));
        stats.longest_wait = stats.longest_wait.max(wait);
        if !plan.pause.is_zero() {
            sleep(plan.pause).await;
        }
    }
}

impl ExclusionFile {
    fn open(path: String) -> Result<Self> {
        Ok(Self {
            counter: File::options().read(true).write(true).open(&path)?,
            journal: File::options().append(true).open(&path)?,
        })
    }

    /// Works between two entries in the journal, or else between reading the counter and writing
    /// it, so that two holders at once lose an increment.
    fn work(&self, letter: Option<u8>, length: Duration) -> Result<()> {
        let until = Instant::now() + length;
        let work = || {
            while Instant::now() < until {
                std::hint::spin_loop();
            }
        };
        if let Some(letter) = letter {
            (&self.journal).write_all(&[letter])?;
            work();
            return Ok((&self.journal).write_all(&[letter.to_ascii_lowercase()])?);
        }
        let mut bytes = [0; 8];
        self.counter.read_exact_at(&mut bytes, 0)?;
        work();
        let next = u64::from_be_bytes(bytes) + 1;
        Ok(self.counter.write_all_at(&next.to_be_bytes(), 0)?)
    }
}

/// Every task takes one turn on one name, all at the same moment.
pub(super) async fn rush<L: LockClient>(
    library: &Arc<L>,
    args: &mut CommandArgs<'_>,
) -> Result<String> {
    let name: String = args.next()?;
    let tasks: usize = args.next()?;
    let start = args.instant()?;
    let loads_before = library.loads();

    let mut running = JoinSet::new();
    for _ in 0..tasks {
        let (library, lock) = (library.clone(), library.handle(format!("{name}-0"))?);
        running.spawn(async move {
            sleep_until(start.into()).await;
            library.release(library.lock(&lock).await?).await?;
            anyhow::Ok(start.elapsed())
        });
    }
    let mut last = Duration::ZERO;
    while let Some(served) = running.join_next().await {
        last = last.max(served??);
    }
    let loads = library.loads() - loads_before;
    Ok(format!("last_ns={} loads={loads}", last.as_nanos()))
}

/// Tasks give up on a slow acquire and ask again, so demand does not fall when the server lags.
pub(super) async fn flood<L: LockClient>(
    library: &Arc<L>,
    args: &mut CommandArgs<'_>,
) -> Result<String> {
    let name: String = args.next()?;
    let tasks: usize = args.next()?;
    let length = args.micros()?;
    let acquire_timeout = args.micros()?;
    let start = Instant::now();

    let mut running = JoinSet::new();
    for task in 0..tasks {
        let (library, name) = (library.clone(), name.clone());
        running.spawn(async move {
            let (mut asked, mut grants) = (0_u64, 0_u64);
            while start.elapsed() < length {
                asked += 1;
                let lock = library.handle(format!("{name}-{task}-{asked}"))?;
                let turn = async { library.release(library.lock(&lock).await?).await };
                grants += u64::from(matches!(timeout(acquire_timeout, turn).await, Ok(Ok(()))));
            }
            anyhow::Ok((asked, grants))
        });
    }
    // The runtime's timers lag under this load, and the main thread has nothing else to do.
    let memory_at = |instant: Duration| {
        std::thread::sleep(instant.saturating_sub(start.elapsed()));
        resident_bytes()
    };
    let (early, late) = (memory_at(length / 3)?, memory_at(length)?);

    let (mut asked, mut grants) = (0, 0);
    while let Some(counts) = running.join_next().await {
        let counts = counts??;
        asked += counts.0;
        grants += counts.1;
    }
    Ok(format!(
        "asked={asked} grants={grants} early_bytes={early} late_bytes={late}"
    ))
}

/// Returns the guards task by task: joining the lists would count twice in the memory figure.
pub(super) async fn hold<L: LockClient>(
    library: &Arc<L>,
    args: &mut CommandArgs<'_>,
) -> Result<Vec<Vec<L::Guard>>> {
    let name: String = args.next()?;
    let count: usize = args.next()?;
    let names: usize = args.next().unwrap_or(count);
    let mut tasks = JoinSet::new();
    for task in 0..count.min(HOLD_TASKS) {
        let (library, name) = (library.clone(), name.clone());
        tasks.spawn(async move {
            let numbers = (task..count).step_by(HOLD_TASKS);
            let mut guards = Vec::with_capacity(numbers.len());
            for number in numbers {
                let lock = library.handle(format!("{name}-{}", number % names))?;
                let mut guard = library.lock(&lock).await?;
                library.keep(&mut guard);
                guards.push(guard);
            }
            Ok(guards)
        });
    }
    tasks.join_all().await.into_iter().collect()
}

pub(super) fn wait<L: LockClient>(library: &Arc<L>, args: &mut CommandArgs<'_>) -> Result<()> {
    let name: String = args.next()?;
    for _ in 0..args.next::<usize>()? {
        let (library, lock) = (library.clone(), library.handle(format!("{name}-0"))?);
        tokio::spawn(async move {
            // The driver reads this in place of its next answer, so the run fails.
            match library.lock(&lock).await {
                Ok(_) => println!("error a waiter was granted a held lock"),
                Err(error) => println!("error a waiter gave up: {error}"),
            }
        });
    }
    Ok(())
}

pub(super) fn resident_bytes() -> Result<usize> {
    let stats = memory_stats::memory_stats().context("cannot read this process's memory use")?;
    Ok(stats.physical_mem)
}
