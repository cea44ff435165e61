//! The loads that a worker puts on a library. `benches/README.md` defines their arguments.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use super::{Library, Words, resident_bytes};

/// How many acquires `hold` has in flight.
const HOLD_LANES: usize = 256;

struct Cycle {
    start: Instant,
    end: Instant,
    work: Duration,
    pause: Duration,
    /// Present when the tasks share one name.
    witness: Option<Witness>,
}

/// The file on which holders leave the evidence of their exclusion, opened in both ways.
struct Witness {
    counter: File,
    journal: File,
}

#[derive(Default)]
struct Tally {
    turns: u64,
    cycle_times: Vec<Duration>,
    longest_wait: Duration,
}

pub(super) async fn cycle<L: Library>(library: &Arc<L>, words: &mut Words<'_>) -> Result<String> {
    let name: String = words.next()?;
    let tasks: usize = words.next()?;
    let start = words.moment()?;
    let plan = Arc::new(Cycle {
        start,
        end: start + words.micros()?,
        work: words.micros()?,
        pause: words.micros()?,
        witness: words.path().map(Witness::open).transpose()?,
    });

    let mut running = JoinSet::new();
    for task in 0..tasks {
        let name = match plan.witness {
            Some(_) => format!("{name}-0"),
            None => format!("{name}-{task}"),
        };
        running.spawn(take_turns(library.clone(), name, plan.clone()));
    }
    let mut all = Tally::default();
    while let Some(tally) = running.join_next().await {
        let tally = tally??;
        all.turns += tally.turns;
        all.cycle_times.extend(tally.cycle_times);
        all.longest_wait = all.longest_wait.max(tally.longest_wait);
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

async fn take_turns<L: Library>(library: Arc<L>, name: String, plan: Arc<Cycle>) -> Result<Tally> {
    let lock = library.handle(name)?;
    let mut tally = Tally::default();
    loop {
        let asked = Instant::now();
        if asked >= plan.end {
            return Ok(tally);
        }
        let guard = library.lock(&lock).await?;
        let granted = Instant::now();
        if let Some(witness) = &plan.witness {
            witness.work(L::letter(&guard), plan.work)?;
        }
        library.release(guard).await?;

        tally.turns += 1;
        if (plan.start..plan.end).contains(&granted) {
            tally.cycle_times.push(asked.elapsed());
        }
        let wait = granted.saturating_duration_since(asked.max(plan.start));
        tally.longest_wait = tally.longest_wait.max(wait);
        if !plan.pause.is_zero() {
            sleep(plan.pause).await;
        }
    }
}

impl Witness {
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
pub(super) async fn rush<L: Library>(library: &Arc<L>, words: &mut Words<'_>) -> Result<String> {
    let name: String = words.next()?;
    let tasks: usize = words.next()?;
    let start = words.moment()?;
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
pub(super) async fn flood<L: Library>(library: &Arc<L>, words: &mut Words<'_>) -> Result<String> {
    let name: String = words.next()?;
    let tasks: usize = words.next()?;
    let length = words.micros()?;
    let patience = words.micros()?;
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
                grants += u64::from(matches!(timeout(patience, turn).await, Ok(Ok(()))));
            }
            anyhow::Ok((asked, grants))
        });
    }
    // The runtime's timers lag under this load, and the main thread has nothing else to do.
    let memory_at = |moment: Duration| {
        std::thread::sleep(moment.saturating_sub(start.elapsed()));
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

/// Returns the guards lane by lane: joining the lanes would count twice in the memory figure.
pub(super) async fn hold<L: Library>(
    library: &Arc<L>,
    words: &mut Words<'_>,
) -> Result<Vec<Vec<L::Guard>>> {
    let name: String = words.next()?;
    let count: usize = words.next()?;
    let names: usize = words.next().unwrap_or(count);
    let mut lanes = JoinSet::new();
    for lane in 0..count.min(HOLD_LANES) {
        let (library, name) = (library.clone(), name.clone());
        lanes.spawn(async move {
            let numbers = (lane..count).step_by(HOLD_LANES);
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
    lanes.join_all().await.into_iter().collect()
}

pub(super) fn wait<L: Library>(library: &Arc<L>, words: &mut Words<'_>) -> Result<()> {
    let name: String = words.next()?;
    for _ in 0..words.next::<usize>()? {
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
