//! Grants a second on one name, with a short line of tasks and with a long one.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use crate::calls::ClosedLoop;
use crate::site::Site;

const SHORT: usize = 64;
const WARM_UP: Duration = Duration::from_secs(1);
/// More than a third of the TTL, so that every waiter renews its place in it.
const LENGTH: Duration = Duration::from_secs(4);
/// Long enough for an unrelated lock to be lost while the tasks leave the line.
const LEAVING: Duration = Duration::from_secs(1);

pub async fn run(site: &Site, long: usize) -> Result<()> {
    let base = rate(site, "short", SHORT).await;
    let share = rate(site, "long", site.scaled(long).max(SHORT)).await / base;
    site.report
        .at_least("The long line's rate, of the short one's", share, 0.5);
    Ok(())
}

async fn rate(site: &Site, name: &str, tasks: usize) -> f64 {
    let line = ClosedLoop::start(std::iter::repeat_n(site.client.mutex(name), tasks)).await;
    let answers = &line.answers;
    sleep(WARM_UP).await;
    let rate = answers.rate(LENGTH).await;
    let measured = match answers.has_failures() {
        true => format!("{rate:.0} ({answers})"),
        false => format!("{rate:.0}"),
    };
    site.report
        .figure(&format!("Grants/s with {tasks} tasks"), measured);
    line.stop().await;
    sleep(LEAVING).await;
    rate
}
