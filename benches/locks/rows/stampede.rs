//! Rows in which many callers miss one cache entry at once.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;

use super::Run;
use crate::metric::{Metric, Sample};
use crate::process::{ANSWER_TIMEOUT, Answer, Worker, ask_all, each};

pub const LAST_SERVED: Metric = Metric::cost("last caller served, ms");
pub const LOADS: Metric = Metric::cost("loads");
pub const ALL_REQUESTS: Metric = Metric::cost("requests");

const PROCESSES: usize = 8;

/// Time for every process to start its tasks.
const LEAD_IN: Duration = Duration::from_millis(300);

pub fn measure(run: &mut Run, callers_each: usize) -> Result<Sample> {
    run.warm(PROCESSES, None, None)?;
    let answers = rush(&mut run.workers, "timed", callers_each)?;
    let last = each(&answers, "last_ns")?.fold(0.0, f64::max);
    let mut sample = vec![
        (LAST_SERVED, last / 1e6),
        (LOADS, each(&answers, "loads")?.sum()),
    ];
    if run.is_first {
        let load = || rush(&mut run.workers, "counted", callers_each);
        let (traffic, _) = run.deployment.traffic("counted", load)?;
        sample.push((ALL_REQUESTS, traffic.requests));
    }
    Ok(sample)
}

fn rush(workers: &mut [Worker], name: &str, callers: usize) -> Result<Vec<Answer>> {
    let start = (SystemTime::now() + LEAD_IN).duration_since(UNIX_EPOCH)?;
    let command = format!("rush {name} {callers} {}", start.as_micros());
    ask_all(workers, &command, ANSWER_TIMEOUT)
}
