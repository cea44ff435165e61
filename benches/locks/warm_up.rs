//! Gets a JVM's compiler out of the way of the measurement.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use crate::deployment::Deployment;
use crate::exclusion::ExclusionCheck;
use crate::libraries::Kind;
use crate::process::{CycleCommand, Worker};
use crate::servers::{Layout, Servers};

/// A JVM counts as warm once it compiles for less than this share of the time.
pub const WARM_JIT_SHARE: f64 = 0.2;

const EXERCISES: [(&str, Kind); 8] = [
    ("redisson-default", Kind::Mutex),
    ("redisson-tuned", Kind::Mutex),
    ("redisson-fair-default", Kind::Mutex),
    ("redisson-fair-tuned", Kind::Mutex),
    ("redisson-default", Kind::RwLock(4)),
    ("redisson-tuned", Kind::RwLock(4)),
    ("redisson-default", Kind::Semaphore(2)),
    ("redisson-tuned", Kind::Semaphore(2)),
];

/// The share of the time that the average JVM spends compiling during `load`.
pub fn jit_share<T>(
    jvms: &mut [Worker],
    load: impl FnOnce(&mut [Worker]) -> Result<T>,
) -> Result<(f64, T)> {
    let total = |jvms: &mut [Worker]| {
        jvms.iter_mut()
            .map(Worker::jit_seconds)
            .sum::<Result<f64>>()
    };
    let (began, before) = (Instant::now(), total(jvms)?);
    let outcome = load(jvms)?;
    let each = (total(jvms)? - before) / jvms.len() as f64;
    Ok((each / began.elapsed().as_secs_f64(), outcome))
}

/// Repeats the exercises, on a server of their own, until the JVM is warm or the time is up.
pub fn new_jvm(jvm: &mut Worker, limit: Duration) -> Result<()> {
    let servers = Servers::start(Layout::Single, None)?;
    let mut deployment = Deployment::of(&servers)?;
    let started = Instant::now();
    loop {
        let (share, ()) = jit_share(std::slice::from_mut(jvm), |jvm| {
            for (library, kind) in EXERCISES
                .into_iter()
                .take_while(|_| started.elapsed() < limit)
            {
                deployment.empty()?;
                // A kind that fails here will fail in its own row, and should cost no other.
                if let Err(error) = exercise(&mut jvm[0], library, kind, &deployment) {
                    eprintln!("JVM warm-up: {library}, {}: {error:#}", kind.to_args());
                }
                jvm[0].close()?;
            }
            Ok(())
        })?;
        let (took, percent) = (started.elapsed(), share * 100.0);
        eprintln!("JVM warm-up: {took:.0?}, compiling {percent:.0}% of the time");
        if share < WARM_JIT_SHARE || took >= limit {
            return Ok(());
        }
    }
}

/// Cycles separate names, then a shared one.
fn exercise(jvm: &mut Worker, library: &str, kind: Kind, on: &Deployment) -> Result<()> {
    // A short TTL, so that a waiter that misses a release soon looks again.
    jvm.open(library, kind, &on.address, Some(Duration::from_secs(1)))?;
    let shared = ExclusionCheck::new(kind)?;
    for exclusion in [None, Some(shared.path())] {
        let cycle = CycleCommand {
            name: "warm-up",
            tasks: 4,
            start: SystemTime::now(),
            length: Duration::from_millis(400),
            work: Duration::ZERO,
            pause: Duration::from_micros(exclusion.map_or(0, |_| 100)),
            exclusion,
        };
        jvm.ask(&cycle.command()?)?;
    }
    Ok(())
}
