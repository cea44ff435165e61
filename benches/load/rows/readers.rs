//! A write lock that is released to 50,000 real readers.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::calls::{Tally, until};
use crate::site::Site;
use crate::{admin, report};

const READERS: usize = 50_000;
const NAME: &str = "shared";
/// Not every reader need be on the server, so all count as waiting once the queue is still for this long.
const STILL: Duration = Duration::from_millis(500);

pub async fn run(site: &Site) -> Result<()> {
    let count = site.scaled(READERS);
    let writer = site.second.rwlock(NAME).write().await?;
    let read = |_| {
        let lock = site.client.rwlock(NAME);
        async move { lock.read().await }
    };
    let readers = JoinSet::from_iter((0..count).map(read));
    let mut queued = 0;
    until(async || {
        tokio::time::sleep(STILL).await;
        let before = std::mem::replace(&mut queued, site.second.status(NAME).await?.waiter_count);
        Ok(queued > 0 && queued == before)
    })
    .await?;

    let began = Instant::now();
    // A script that blocks the server makes the release time out, which must not hide the figures.
    let released = Tally::default();
    let (release, answers) = tokio::join!(writer.release(), readers.join_all());
    let took = report::time(began.elapsed());
    released.add(&release);
    let guards = Vec::from_iter(answers.into_iter().flatten());
    let holding = guards.iter().filter(|guard| guard.is_held()).count();
    site.report
        .figure("From the release until every reader is answered", took);
    let target = format!("all {count}");
    site.report
        .target("Readers that then hold", holding, &target, holding == count);

    let releases = JoinSet::from_iter(guards.into_iter().map(|guard| guard.release()));
    for answer in releases.join_all().await {
        released.add(&answer);
    }
    site.report.figure("Answers to the releases", released);
    let peak = admin::peak_memory(&site.addrs)? as f64 / 1e6;
    site.report
        .figure("A server's peak memory", format!("{peak:.0} MB"));
    Ok(())
}
