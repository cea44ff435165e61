//! Rows in which locks stay held.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{Run, secs};
use crate::metric::{Metric, Sample};
use crate::process::{ANSWER_TIMEOUT, Worker};

pub const LOST: Metric = Metric::cost("lost");
pub const MEMORY: Metric = Metric::cost("client bytes per lock");
pub const RENEWAL_CPU: Metric = Metric::cost("server CPU per renewal, µs");
pub const CLIENT_LOAD: Metric = Metric::cost("client CPU per lock, µs/s");
pub const SERVER_LOAD: Metric = Metric::cost("server CPU per lock, µs/s");
const ACQUIRING: Metric = Metric::cost("time to lock all, s");
pub const GROWTH: Metric = Metric::cost("memory at the end ÷ at a third");
const FLOOD_MEMORY: Metric = Metric::cost("memory at the end, MiB");
const ASKED: Metric = Metric::rate("acquires/s");
const SERVED: Metric = Metric::rate("cycles/s");
pub const TAKEOVER: Metric = Metric::cost("grant after the key's expiry, ms");
pub const IDLE_CPU: Metric = Metric::cost("idle: CPU, ms/s");
pub const IDLE_REQUESTS: Metric = Metric::cost("idle: requests/s");
pub const WAITING_CPU: Metric = Metric::cost("waiters: CPU, ms/s");
const WAITING_REQUESTS: Metric = Metric::cost("waiters: requests/s");
pub const WAITING_OPERATIONS: Metric = Metric::cost("waiters: operations/s");

const NAME: &str = "kept";

/// A new process that holds `count` locks.
struct Holder {
    worker: Worker,
    count: f64,
    keys_per_lock: f64,
    memory_before: f64,
    acquiring: Duration,
}

impl Holder {
    fn start(run: &mut Run, count: u32, ttl: Duration) -> Result<Self> {
        let mut worker = run.fresh(Some(ttl))?;
        worker.ask("hold probe 1")?;
        // rueidislock sets the last of its keys after the grant.
        sleep(Duration::from_millis(100));
        let keys_per_lock = run.deployment.count_keys("probe")?;
        let memory_before = worker.ask("memory")?.get("bytes")?;
        let asked = Instant::now();
        worker.send(&format!("hold {NAME} {count}"));
        let timeout = secs(20) + Duration::from_micros(100) * count;
        worker.answer(timeout).context("locking")?;
        Ok(Self {
            worker,
            count: count.into(),
            keys_per_lock,
            memory_before,
            acquiring: asked.elapsed(),
        })
    }

    /// The worse of what the library admits and what the server shows.
    fn lost(&mut self, run: &mut Run) -> Result<f64> {
        let on_server = run.deployment.count_keys(NAME)? / self.keys_per_lock;
        let admitted = self.worker.ask("lost")?.get("lost")?;
        Ok(admitted.max((self.count - on_server).ceil()))
    }
}

pub fn many(run: &mut Run, count: u32, ttl: Duration) -> Result<Sample> {
    let mut holder = Holder::start(run, count, ttl)?;
    let mut counters = || {
        anyhow::Ok([
            holder.worker.cpu_seconds()?,
            run.deployment.cpu_seconds()?,
            run.deployment.renewals()?,
        ])
    };
    let before = counters()?;
    sleep(run.length);
    let after = counters()?;
    let [client, server, renewals] = std::array::from_fn(|i| after[i] - before[i]);

    let lost = holder.lost(run)?;
    let memory = holder.worker.ask("memory")?.get("bytes")? - holder.memory_before;
    let lock_seconds = holder.count * run.length.as_secs_f64();
    let mut sample = vec![(MEMORY, memory / holder.count)];
    // In less than a TTL, even a lock that is never renewed survives.
    if run.length >= ttl || lost > 0.0 {
        sample.push((LOST, lost));
    }
    if renewals > 0.0 {
        sample.push((RENEWAL_CPU, server * 1e6 / renewals));
    }
    sample.extend([
        (SERVER_LOAD, server * 1e6 / lock_seconds),
        (CLIENT_LOAD, client * 1e6 / lock_seconds),
        (ACQUIRING, holder.acquiring.as_secs_f64()),
    ]);
    Ok(sample)
}

/// Holds 1,000 read guards, however many share a name, so that the renewals come at the same rate.
pub fn readers(run: &mut Run, each_name: u32) -> Result<Sample> {
    run.warm(1, None, Some(secs(1)))?;
    run.workers[0].ask(&format!("hold {NAME} 1000 {}", 1000 / each_name))?;
    let mut counters = || anyhow::Ok((run.deployment.cpu_seconds()?, run.deployment.renewals()?));
    let before = counters()?;
    sleep(run.length);
    let after = counters()?;
    ensure!(after.1 > before.1, "no renewal in the measured time");
    Ok(vec![
        (
            RENEWAL_CPU,
            (after.0 - before.0) * 1e6 / (after.1 - before.1),
        ),
        (LOST, run.workers[0].ask("lost")?.get("lost")?),
    ])
}

pub fn flood(run: &mut Run) -> Result<Sample> {
    let mut holder = Holder::start(run, 1_000, secs(1))?;
    let (length, timeout) = (run.length.as_micros(), 100_000);
    let command = format!("flood flooded 20000 {length} {timeout}");
    holder.worker.send(&command);
    let answer = holder.worker.answer(run.length + ANSWER_TIMEOUT)?;
    let late = answer.get("late_bytes")?;
    Ok(vec![
        (LOST, holder.lost(run)?),
        (GROWTH, late / answer.get("early_bytes")?),
        (FLOOD_MEMORY, late / f64::from(1 << 20)),
        (ASKED, answer.get("asked")? / run.length.as_secs_f64()),
        (SERVED, answer.get("grants")? / run.length.as_secs_f64()),
    ])
}

pub fn killed(run: &mut Run) -> Result<Sample> {
    let ttl = Some(secs(1));
    run.warm(1, None, ttl)?;
    let mut holder = run.fresh(ttl)?;
    let hold = format!("hold {NAME} 1");
    holder.ask(&hold)?;
    let key = run.deployment.first_key(NAME)?;
    run.workers[0].send(&hold);
    // A random moment, so that no library's timers line up with the kill in every run.
    sleep(run.length.mul_f64(0.5 + fastrand::f64()));
    drop(holder);
    // A renewal may still be on its way.
    sleep(Duration::from_millis(20));
    let expiry = run.deployment.expiry(&key)?;
    let granted = run.workers[0].answer(ANSWER_TIMEOUT)?.arrived;

    // `PTTL` rounds to whole ms.
    let delay = (granted + Duration::from_millis(1))
        .checked_duration_since(expiry)
        .context("MUTUAL EXCLUSION BROKEN: granted before the holder's key expired")?;
    Ok(vec![(TAKEOVER, delay.as_secs_f64() * 1e3 - 1.0)])
}

pub fn idle(run: &mut Run) -> Result<Sample> {
    let mut worker = run.fresh(None)?;
    let [idle_cpu, idle_requests, _] = watch(run, &mut worker)?;
    worker.ask(&format!("hold {NAME} 1"))?;
    worker.ask(&format!("wait {NAME} 1000"))?;
    let [cpu, requests, operations] = watch(run, &mut worker)?;
    Ok(vec![
        (WAITING_CPU, cpu),
        (WAITING_REQUESTS, requests),
        (WAITING_OPERATIONS, operations),
        (IDLE_CPU, idle_cpu),
        (IDLE_REQUESTS, idle_requests),
    ])
}

/// The worker's ms of CPU, requests and operations, each per second, once it has settled.
fn watch(run: &mut Run, worker: &mut Worker) -> Result<[f64; 3]> {
    sleep(secs(1));
    let length = run.length;
    let (traffic, cpu) = run.deployment.traffic(NAME, || {
        let before = worker.cpu_seconds()?;
        sleep(length);
        Ok(worker.cpu_seconds()? - before)
    })?;
    let totals = [cpu * 1e3, traffic.requests, traffic.operations];
    Ok(totals.map(|total| total / length.as_secs_f64()))
}
