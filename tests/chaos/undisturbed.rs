//! Rounds of harmless load, in which only a stall of the machine excuses a lost lease.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leasehold::testing::Proxy;

use crate::load::{LOAD_LASTS, Load};
use crate::register::Loss;
use crate::rig::Rig;
use crate::round::Strain;
use crate::stalls::{Meter, Reading};
use crate::worker::label;
use crate::{PATIENCE, WORKERS};

const POLL: Duration = Duration::from_millis(100);

impl Rig<'_> {
    /// Gives the number of losses that stalls excused.
    pub fn strain(&mut self, strain: Strain) -> Result<usize> {
        let shared = self.shared_pids()?;
        let workers: Vec<_> = self.workers.iter().map(|worker| worker.pid).collect();
        let meter = Meter::start(&[&shared[..], &workers].concat());
        let mut readings = vec![meter.read()];
        self.heal()?;
        // Every worker has had a new lease since the last fault.
        self.register.take_losses()?;

        // The load cannot be aimed at the holder: it takes a while to prepare, and the lock moves on.
        let loaded = |index: usize| strain.loaded.contains(&index);
        for index in 0..WORKERS {
            let load = if loaded(index) {
                strain.load
            } else {
                Load::Idle
            };
            self.register.order_load(index, Some(load))?;
        }
        self.wait_for_all("ready")?;
        readings.push(meter.read());
        let what = match (strain.load, strain.throttle) {
            (Load::Flood { .. }, _) => "cache flood, link throttled",
            (_, Some(_)) => "crowd, link throttled",
            (_, None) => "crowd",
        };
        let mut marks = Vec::new();
        for index in strain.loaded {
            marks.push(self.history.fault(&label(index), what));
            if let Some(rate) = strain.throttle {
                (self.links[index].iter()).for_each(|link| link.throttle(rate));
            }
        }
        self.register.start_loads()?;
        self.register.offer_long_hold(LOAD_LASTS / 2)?;

        let (started, mut excused) = (readings[1].at, 0);
        loop {
            let is_over = self.register.count("loads-finished")? == WORKERS as u64;
            let losses = self.register.take_losses()?;
            let now = meter.read();
            for loss in losses {
                let path = [&shared[..], &[workers[loss.worker]]].concat();
                judge(&loss, &path, &readings, &now).context(what)?;
                excused += 1;
            }
            if is_over {
                break;
            }
            ensure!(now.at - started < PATIENCE, "a worker's load never ended");
            readings.push(now);
            sleep(POLL);
        }
        self.links.iter().flatten().for_each(Proxy::restore);
        self.wait_for_all("unloaded")?;
        Ok(excused)
    }
}

/// A lease is lost when a renewal is late by more than half its TTL. Stalls of a third of the TTL
/// excuse that, since a request that a stall has failed is not sent again at once.
fn judge(loss: &Loss, path: &[u32], earlier: &[Reading], now: &Reading) -> Result<()> {
    let Loss { ttl, reason, .. } = loss;
    let before = earlier.iter().rfind(|it| now.at - it.at >= *ttl + POLL);
    let stalled = now.worst_threads_since(before.unwrap_or(&earlier[0]), path);
    ensure!(
        stalled >= *ttl / 3,
        "disturbed: {} lost a lease of {ttl:?} ({reason}) under harmless load, with only \
         {stalled:.0?} of stalls",
        label(loss.worker)
    );
    Ok(())
}
