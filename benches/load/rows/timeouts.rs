//! 40,000 and then 400,000 calls that time out on one busy name.

use std::time::{Duration, Instant};

use anyhow::Result;
use leasehold::ErrorKind;
use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;

use crate::calls::{Tally, until};
use crate::report;
use crate::site::Site;

const FEW: usize = 40_000;
const TIMEOUT: Duration = Duration::from_secs(2);
const LATEST: Duration = Duration::from_secs(2);
const MOST_CPU: f64 = 15.0;

pub async fn run(site: &Site) -> Result<()> {
    let few = site.scaled(FEW);
    let base = cpu_of(site, few).await?;
    let ratio = cpu_of(site, 10 * few).await?.div_duration_f64(base);
    let (measured, target) = (format!("{ratio:.1} ×"), format!("at most {MOST_CPU} ×"));
    site.report.target(
        "CPU for ten times the calls",
        measured,
        &target,
        ratio <= MOST_CPU,
    );
    Ok(())
}

async fn cpu_of(site: &Site, calls: usize) -> Result<Duration> {
    let name = format!("busy-{calls}");
    let _holder = site.second.mutex(&name).lock().await?;
    let mutex = site.client.mutex(&name);
    let before = process_cpu()?;
    let call = |_| {
        let mutex = mutex.clone();
        async move {
            let began = Instant::now();
            let answer = mutex.lock_timeout(TIMEOUT).await.map(drop);
            (answer, began.elapsed().saturating_sub(TIMEOUT))
        }
    };
    let (answers, mut latest) = (Tally::default(), Duration::ZERO);
    for (answer, late) in JoinSet::from_iter((0..calls).map(call)).join_all().await {
        answers.add(&answer);
        latest = latest.max(late);
    }
    let figure = format!("{calls} calls: latest answer after its deadline");
    site.report.at_most(&figure, latest, LATEST);
    let all_timed_out = answers.failures_of(ErrorKind::Timeout) == calls;
    let figure = format!("{calls} calls: answers");
    site.report
        .target(&figure, answers, "all `Timeout`", all_timed_out);

    // Leaving the queue is part of the cost, and a new call waits for that.
    until(async || Ok(mutex.try_lock().await.is_ok())).await?;
    let used = process_cpu()? - before;
    site.report
        .figure(&format!("{calls} calls: CPU"), report::time(used));
    Ok(used)
}

fn process_cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
