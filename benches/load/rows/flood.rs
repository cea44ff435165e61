//! Calls for free names that come faster than they can be served, and give up after 100 ms.

use std::time::Duration;

use anyhow::{Result, ensure};
use leasehold::{ErrorKind, Mutex};
use tokio::time::{sleep, timeout};

use crate::calls::{ClosedLoop, OpenLoop};
use crate::site::Site;

const PATIENCE: Duration = Duration::from_millis(100);
/// Enough to keep the server busy with full batches.
const PATIENT_TASKS: usize = 1_000;
const WARM_UP: Duration = Duration::from_secs(1);
const LENGTH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
enum GiveUp {
    ByTimeout,
    ByDrop,
}

pub async fn run(site: &Site) -> Result<()> {
    let capacity = capacity(site).await;
    site.report
        .figure("Capacity, in cycles/s", format!("{capacity:.0}"));
    let flood = OpenLoop {
        per_second: 2.0 * capacity,
        warm_up: WARM_UP,
        length: LENGTH,
    };
    for (way, give_up) in [
        ("`lock_timeout`", GiveUp::ByTimeout),
        ("Dropped `lock`", GiveUp::ByDrop),
    ] {
        let mutex = |number| site.client.mutex(format!("{}-{number}", give_up as u8));
        let rates = flood.run(|number| cycle(mutex(number), give_up)).await;
        let (offered, completed) = (rates.offered, rates.completed);
        let measured = format!("{completed:.0} of {offered:.0} offered");
        site.report.figure(&format!("{way}: cycles/s"), measured);
        site.report
            .figure(&format!("{way}: answers"), rates.describe_answers());
        ensure!(offered > capacity, "this machine cannot offer a flood");
        site.report.at_least(
            &format!("{way}: share of the capacity"),
            completed / capacity,
            0.5,
        );
    }
    Ok(())
}

async fn capacity(site: &Site) -> f64 {
    let mutexes = (0..PATIENT_TASKS).map(|task| site.client.mutex(format!("patient-{task}")));
    let tasks = ClosedLoop::start(mutexes).await;
    sleep(WARM_UP).await;
    let rate = tasks.answers.rate(LENGTH).await;
    tasks.stop().await;
    rate
}

async fn cycle(mutex: Mutex, give_up: GiveUp) -> Result<(), ErrorKind> {
    let answer = match give_up {
        GiveUp::ByTimeout => mutex.lock_timeout(PATIENCE).await,
        GiveUp::ByDrop => timeout(PATIENCE, mutex.lock())
            .await
            .or(Err(ErrorKind::Timeout))?,
    };
    let released = async { answer?.release().await };
    released.await.map_err(|error| error.kind())
}
