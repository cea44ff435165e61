//! Rounds of harmless load, in which only a stall of the machine excuses a lost lease.

use std::sync::{Mutex, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leasehold::testing::Proxy;

use crate::load::{LOAD_LASTS, Load, Stage};
use crate::register::{Loss, Register};
use crate::rig::Rig;
use crate::round::Strain;
use crate::stalls::{Meter, Reading};
use crate::worker::label;
use crate::{PATIENCE, TTL, WORKERS};

const POLL: Duration = Duration::from_millis(100);

/// Runs side by side take turns. Together their loads would starve the machine, which excuses all.
static TURN: Mutex<()> = Mutex::new(());

/// Judges each loss by the stalls that came before it.
struct LossWatch {
    meter: Meter,
    readings: Vec<Reading>,
    shared: Vec<u32>,
    workers: Vec<u32>,
    excused: usize,
}

impl Rig<'_> {
    /// Gives the number of losses that stalls excused.
    pub fn strain(&mut self, strain: Strain) -> Result<usize> {
        let shared = self.shared_pids()?;
        let workers: Vec<_> = self.workers.iter().map(|worker| worker.pid).collect();
        self.heal()?;
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let meter = Meter::start(&[&shared[..], &workers].concat());
        let mut watch = LossWatch {
            readings: vec![meter.read()],
            meter,
            shared,
            workers,
            excused: 0,
        };
        // After this, no lease is left that a stall from before the first reading has doomed.
        self.settle()?;
        self.register.take_losses()?;

        for index in 0..WORKERS {
            let is_loaded = index == strain.worker;
            let load = if is_loaded { strain.load } else { Load::Idle };
            self.register.order_load(index, Some(load))?;
        }
        watch.until_all_are(Stage::Ready, &mut self.register)?;
        let what = match (strain.load, strain.throttle) {
            (Load::Flood { .. }, _) => "cache flood, link throttled",
            (_, Some(_)) => "crowd, link throttled",
            (_, None) => "crowd",
        };
        let _mark = self.history.fault(&label(strain.worker), what);
        let links = &self.links[strain.worker];
        if let Some(rate) = strain.throttle {
            links.iter().for_each(|link| link.throttle(rate));
        }
        self.register.start_loads()?;
        self.register.offer_long_hold(LOAD_LASTS / 3)?;
        watch.until_all_are(Stage::Over, &mut self.register)?;
        links.iter().for_each(Proxy::restore);
        watch.until_all_are(Stage::Answered, &mut self.register)?;
        Ok(watch.excused)
    }
}

impl LossWatch {
    fn until_all_are(&mut self, stage: Stage, register: &mut Register) -> Result<()> {
        let started = Instant::now();
        loop {
            let is_reached = register.have_all_reached(stage)?;
            let losses = register.take_losses()?;
            self.readings.push(self.meter.read());
            for loss in losses {
                let path = [&self.shared[..], &[self.workers[loss.worker]]].concat();
                judge(&loss, &path, &self.readings)?;
                self.excused += 1;
            }
            if is_reached {
                return Ok(());
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "waited {PATIENCE:?} in vain until every worker's load is {stage:?}"
            );
            sleep(POLL);
        }
    }
}

/// A lease is lost when a renewal is late by more than half its TTL. Stalls of a third of the TTL
/// excuse that, since a request that a stall has failed is not sent again at once.
fn judge(loss: &Loss, path: &[u32], readings: &[Reading]) -> Result<()> {
    let Loss { ttl, reason, .. } = loss;
    let now = &readings[readings.len() - 1];
    let first = readings
        .iter()
        .rposition(|it| now.at - it.at >= *ttl + POLL);
    let readings = &readings[first.unwrap_or(0)..];
    // A few short stalls in a row can cost a short lease. But under load their sum over all threads
    // would excuse any loss, so a long lease is allowed only those that held a thread back.
    let stalled = if *ttl <= TTL {
        now.all_since(&readings[0], path)
    } else {
        let worst = |pair: &[Reading]| pair[1].worst_since(&pair[0], path);
        readings.windows(2).map(worst).sum()
    };
    ensure!(
        stalled >= *ttl / 3,
        "disturbed: {} lost a lease of {ttl:?} ({reason}) under harmless load, with only \
         {stalled:.0?} of stalls",
        label(loss.worker)
    );
    Ok(())
}
