//! Cache values on a slow link.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leasehold::{Client, ErrorKind};

use crate::calls::OpenLoop;
use crate::report;
use crate::site::Site;

/// 32 Mbit/s, in bytes.
pub const FAST_LINK: u64 = 4_000_000;
/// 10 Mbit/s, in bytes.
pub const SLOW_LINK: u64 = 1_250_000;
const LARGE_BYTES: usize = 4_000_000;
const SMALL_BYTES: usize = 10_000;
/// So many that reads which are under way together cannot share a reply.
const SMALL_KEYS: usize = 2_000;
const CACHE: &str = "values";
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

pub async fn large_value(site: &Site) -> Result<()> {
    let value = "x".repeat(LARGE_BYTES);
    let direct = Client::connect(&site.url).await?.cache::<String>(CACHE);
    direct.insert("read", &value).await?;
    let cache = site.client.cache::<String>(CACHE);
    let read = async {
        let found = cache.get("read").await?;
        ensure!(found.as_ref() == Some(&value), "the value differs");
        Ok(())
    };
    beside_try_lock(site, "Reading 4 MB", read).await;
    let write = async { Ok(cache.insert("written", &value).await?) };
    beside_try_lock(site, "Writing 4 MB", write).await;
    Ok(())
}

async fn beside_try_lock(site: &Site, what: &str, transfer: impl Future<Output = Result<()>>) {
    let is_over = std::cell::Cell::new(false);
    let transfer = async {
        let began = Instant::now();
        let outcome = transfer.await.map(|()| began.elapsed());
        is_over.set(true);
        outcome
    };
    let tries = async {
        let (mutex, mut slowest) = (site.client.mutex(what), Duration::ZERO);
        loop {
            tokio::time::sleep(BETWEEN_TRIES).await;
            let began = Instant::now();
            let guard = mutex.try_lock().await?.context("a free lock was busy")?;
            slowest = slowest.max(began.elapsed());
            guard.release().await?;
            if is_over.get() {
                return anyhow::Ok(slowest);
            }
        }
    };
    let (transfer, tries) = tokio::join!(transfer, tries);
    let beside = format!("{what}: the slowest `try_lock` beside it");
    for (figure, outcome) in [(what, transfer), (&beside, tries)] {
        let is_met = outcome.is_ok();
        let measured = outcome.map_or_else(|error| error.to_string(), report::time);
        site.report.target(figure, measured, "succeeds", is_met);
    }
}

pub async fn full_link(site: &Site) -> Result<()> {
    let value = "x".repeat(SMALL_BYTES);
    let direct = Client::connect(&site.url).await?.cache::<String>(CACHE);
    for key in 0..SMALL_KEYS {
        direct.insert(&key.to_string(), &value).await?;
    }
    let capacity = SLOW_LINK as f64 / SMALL_BYTES as f64;
    let reads = OpenLoop {
        per_second: 2.0 * capacity,
        // Time for a backlog to grow past the request timeout, if it can.
        warm_up: Duration::from_secs(6),
        length: Duration::from_secs(6),
    };
    let cache = site.client.cache::<String>(CACHE);
    let read = |number: usize| {
        let (cache, key) = (cache.clone(), (number % SMALL_KEYS).to_string());
        async move {
            match cache.get(&key).await.map_err(|error| error.kind())? {
                Some(found) if found.len() == SMALL_BYTES => Ok(()),
                _ => Err(ErrorKind::Protocol),
            }
        }
    };
    let rates = reads.run(read).await;
    let measured = format!("{:.0} of {:.0} offered", rates.completed, rates.offered);
    site.report.figure("Reads/s", measured);
    site.report.figure("Answers", rates.describe_answers());
    site.report.at_least(
        "Share of the link that is useful reads",
        rates.completed / capacity,
        0.8,
    );
    Ok(())
}
