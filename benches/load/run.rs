//! Runs one row within its time limit, and takes the figures that all rows share.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use leasehold::{Client, LockGuard};
use tokio::runtime::Runtime;

use crate::admin;
use crate::report::{self, Report};
use crate::rows::Row;
use crate::site::Site;

const UNRELATED_TTL: Duration = Duration::from_secs(1);
const LONGEST_SCRIPT: Duration = Duration::from_millis(20);

pub fn row(row: Row, scale: f64) -> Result<()> {
    // Never dropped, since that would wait for whatever the row has left running.
    let runtime: &Runtime = Box::leak(Box::new(Runtime::new()?));
    let report = Report { row: row.name };
    let site = Arc::new(runtime.block_on(Site::start(row.layout, scale, report))?);
    let unrelated = [
        runtime.block_on(hold(&site.client, "unrelated-same"))?,
        runtime.block_on(hold(&site.second, "unrelated-second"))?,
    ];

    // The limit is kept outside the runtime, whose timers are late when the row overloads it. On a
    // thread of its own, the work may also make blocking calls without holding up its tasks.
    let (done, outcome) = mpsc::channel();
    let shared = site.clone();
    std::thread::spawn(move || done.send(runtime.block_on(row.work.run(&shared))));
    let outcome = match outcome.recv_timeout(row.limit) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Disconnected) => Err(anyhow!("the row panicked")),
        Err(RecvTimeoutError::Timeout) => {
            let target = format!("within {:?}", row.limit);
            site.report.target("Ends", "cut short", &target, false);
            Ok(())
        }
    };
    if let Err(error) = &outcome {
        let error = format!("{error:#}");
        site.report.target("Ends", error, "without an error", false);
    }

    if !row.work.deletes_keys() {
        let [same, second] = unrelated.each_ref().map(fate);
        let is_met = same.is_none() && second.is_none();
        let [same, second] = [same, second].map(|loss| loss.unwrap_or("kept".into()));
        let measured = format!("same client: {same}; second: {second}");
        (site.report).target("Unrelated 1 s locks", measured, "both kept", is_met);
    }
    if row.work.has_crowd() {
        report_longest_script(&site)?;
    }
    outcome
}

async fn hold(client: &Client, name: &str) -> Result<LockGuard> {
    Ok(client.mutex(name).ttl(UNRELATED_TTL).lock().await?)
}

/// How the lock was lost, if it was.
fn fate(guard: &LockGuard) -> Option<String> {
    (!guard.is_held()).then(|| match guard.lost().now_or_never() {
        Some(reason) => format!("lost ({reason:?})"),
        None => "lost".into(),
    })
}

fn report_longest_script(site: &Site) -> Result<()> {
    let times = admin::slow_scripts(&site.addrs)?;
    let over = times.iter().filter(|&&time| time > LONGEST_SCRIPT).count();
    let measured = match times.iter().max() {
        None => "under 1 ms".into(),
        Some(&longest) if over == 0 => report::time(longest),
        Some(&longest) => format!("{} ({over} over the target)", report::time(longest)),
    };
    let target = format!("at most {LONGEST_SCRIPT:?}");
    (site.report).target("Longest script", measured, &target, over == 0);
    Ok(())
}
