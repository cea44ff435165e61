//! How soon a closed connection is acted on.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use leasehold::Client;
use leasehold::testing::Holder;

use crate::calls::until;
use crate::site::Site;

const NAME: &str = "job";
const SOON: Duration = Duration::from_secs(1);
/// Time for a new waiter's client to subscribe.
const SETTLE: Duration = Duration::from_millis(250);

pub async fn wait_to_be_killed(url: &str) -> Result<()> {
    let _guard = Client::connect(url).await?.mutex(NAME).lock().await?;
    bail!("the waiter was granted a lock that is held")
}

pub async fn killed_waiter(site: &Site) -> Result<()> {
    let holder = site.second.mutex(NAME).lock().await?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--wait-at", &site.url]);
    let mut victim = Holder::spawn(command)?;
    until_waiting(site, 1).await?;
    let mutex = site.client.mutex(NAME);
    let next = tokio::spawn(async move { mutex.lock().await });
    until_waiting(site, 2).await?;

    victim.kill()?;
    let began = Instant::now();
    holder.release().await?;
    let _guard = next.await??;
    site.report.at_most(
        "From the release until the next has it",
        began.elapsed(),
        SOON,
    );
    Ok(())
}

/// The restart follows the grant closely, so the leader's next renewal is about 3 s away.
pub async fn restart(site: &Site) -> Result<()> {
    // A client of its own, since the unrelated lock's frequent renewals would redial for it.
    let client = Client::connect(&site.url).await?;
    let leader = client.mutex(NAME).lock().await?;
    let mutex = site.second.mutex(NAME);
    let _rival = tokio::spawn(async move { mutex.lock().await });
    until_waiting(site, 1).await?;

    site.restart_empty()?;
    let began = Instant::now();
    leader.lost().await;
    site.report.at_most(
        "From the restart until the leader is told",
        began.elapsed(),
        SOON,
    );
    Ok(())
}

async fn until_waiting(site: &Site, count: usize) -> Result<()> {
    until(async || Ok(site.second.status(NAME).await?.waiter_count == count)).await?;
    tokio::time::sleep(SETTLE).await;
    Ok(())
}
