//! Everything that a run has started, and the rounds that it goes through.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leasehold::testing::{History, Program, Proxy, Server};

use crate::crew::{Worker, break_links};
use crate::deployment::{Deployment, ask, clients, info};
use crate::nat::Nat;
use crate::register::{Order, Register};
use crate::reuse::Strangers;
use crate::round::Storm;
use crate::settings::{Layout, Scenario, Settings};
use crate::worker::{Brief, label};
use crate::{PATIENCE, TTL, WORKERS, stalls, wait_until};

/// For the work of a takeover itself: a timer, a few round trips, and noticing the result.
pub const MARGIN: Duration = Duration::from_millis(100);
/// A quorum's waiters pause for a random time: up to this after a split vote, or for four times
/// as long as their last attempt took.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// What a flood leaves to expire by itself.
const CACHE_KEYS: [&str; 2] = ["leasehold:cache:", "leasehold:receipt:"];

pub struct Rig<'a> {
    pub workers: Vec<Worker<'a>>,
    /// Each worker's.
    pub links: Vec<Vec<Proxy>>,
    pub nat: Option<Nat>,
    pub deployment: Deployment,
    pub strangers: Option<Strangers>,
    pub register: Register,
    register_server: Server,
    pub history: &'a History,
    pub scenario: Scenario,
    work: Duration,
}

pub struct Takeover {
    pub took: Duration,
    pub stalled: Duration,
}

impl<'a> Rig<'a> {
    pub fn start(
        program: &'a Program<1>,
        history: &'a History,
        settings: &Settings,
        scenario: Scenario,
    ) -> Result<Self> {
        let deployment = Deployment::start(scenario.layout)?;
        let nat = deployment.nat()?;
        let register_server = Server::start_with(&["--appendonly", "no"])?;
        let (mut workers, mut links) = (Vec::new(), Vec::new());
        for index in 0..WORKERS {
            let (url, proxies) = deployment.link(nat.as_ref())?;
            let brief = Brief {
                index,
                scenario,
                url,
                register: register_server.url(),
                history: history.path().to_owned(),
                seed: settings.seed.wrapping_add(1 + index as u64),
                work: settings.work,
                crowd: settings.crowd,
            };
            workers.push(Worker::launch(program, brief)?);
            links.push(proxies);
        }
        Ok(Self {
            workers,
            links,
            nat,
            strangers: Strangers::start(&deployment)?,
            deployment,
            register: Register::connect(&register_server.url())?,
            register_server,
            history,
            scenario,
            work: settings.work,
        })
    }

    pub fn names(&self) -> &'static [&'static str] {
        self.scenario.lock.names()
    }

    /// Waits until every worker has had the lock again.
    ///
    /// On a machine so overloaded that a round trip takes much of a TTL, hardly any grant arrives in
    /// time. A wait in which the workers were measured to be starved of a core proves nothing.
    pub fn settle(&mut self) -> Result<()> {
        let pids: Vec<_> = self.workers.iter().map(|worker| worker.pid).collect();
        let started = Instant::now();
        loop {
            let (outcome, stalled) = stalls::during(&pids, || self.wait_for_a_grant_each());
            if outcome.is_ok() || stalled < PATIENCE / 2 || started.elapsed() > PATIENCE * 5 {
                return outcome.with_context(|| format!("with {stalled:.1?} of stalls"));
            }
        }
    }

    fn wait_for_a_grant_each(&mut self) -> Result<()> {
        let mut reads = |index| self.register.count(&format!("reads:{index}"));
        let before: Vec<_> = (0..WORKERS).map(&mut reads).collect::<Result<_>>()?;
        for (index, before) in before.into_iter().enumerate() {
            let what = format!("{} gets the lock again", label(index));
            wait_until(&what, || Ok((reads(index)? > before).then_some(())))?;
        }
        Ok(())
    }

    /// An earlier silence may have left connections dead, whatever the clients did about it.
    pub fn heal(&mut self) -> Result<()> {
        self.links.iter().flatten().for_each(Proxy::cut);
        self.deployment.settle()?;
        self.settle()
    }

    /// The processes that any worker may wait for: the servers, and this one with its proxies.
    pub fn shared_pids(&self) -> Result<Vec<u32>> {
        let servers = (self.deployment.servers().iter()).chain([&self.register_server]);
        let servers = servers.map(|server| info(server, "process_id"));
        servers.chain([Ok(std::process::id())]).collect()
    }

    pub fn storm(&mut self, storm: &Storm) -> Result<()> {
        let first = match storm.long_hold {
            Some(length) => self.register.order_long_hold(length)?.0,
            None => 0,
        };
        let (history, names) = (self.history, self.names());
        thread::scope(|scope| {
            let mut running = Vec::new();
            for (index, (worker, links)) in self.workers.iter_mut().zip(&self.links).enumerate() {
                let place = (index + WORKERS - first) % WORKERS;
                if let Some(fault) = storm.processes[place] {
                    running.push(scope.spawn(move || worker.suffer(history, fault)));
                }
                if let Some(fault) = storm.links[place] {
                    scope.spawn(move || break_links(history, &label(index), links, fault));
                }
            }
            if let Some(fault) = storm.server {
                self.deployment
                    .strike(history, names, &storm.minority, fault)?;
            }
            running
                .into_iter()
                .try_for_each(|fault| fault.join().expect("a fault panicked"))
        })
    }

    /// Times how long it takes until a worker has the whole lock, which the dead one has a part of
    /// at least. Gives nothing if a stall had cost the holder its lock before the kill.
    pub fn kill_holder(&mut self, waiters: usize) -> Result<Option<Takeover>> {
        self.heal()?;
        let mut pids = self.shared_pids()?;
        pids.extend(self.workers.iter().map(|worker| worker.pid));
        let mut keys = Vec::new();
        for &name in self.names() {
            keys.extend(
                self.deployment
                    .keepers(name)?
                    .into_iter()
                    .map(|index| (index, name)),
            );
        }
        let (holder, number) = self.register.order_long_hold(PATIENCE)?;
        self.register.announce(Order::TakeOver)?;
        // Long enough for the others to finish their work and line up, and for a renewal.
        sleep(TTL / 2 + self.work);

        let victims: Vec<_> = (0..=waiters)
            .rev()
            .map(|place| (holder + place) % WORKERS)
            .collect();
        let mut marks = Vec::new();
        let (took, stalled) = stalls::during(&pids, || {
            for &index in &victims {
                marks.push(self.history.fault(&label(index), "killed"));
                self.workers[index].process.kill()?;
            }
            let killed = Instant::now();
            if self.register.count("last-whole")? > number {
                return Ok(None);
            }
            // This part of the promise needs no allowance for stalls.
            for &(index, name) in &keys {
                let left: i64 = ask(&self.deployment.servers()[index], &["PTTL", name])?;
                ensure!(
                    left <= TTL.as_millis() as i64,
                    "slow takeover: the key has {left} ms left"
                );
            }
            // The key has about two thirds of a TTL left, or more. Polling sooner only adds stalls.
            sleep(TTL / 2);
            wait_until("another worker takes over", || {
                Ok((self.register.count("last-whole")? > number).then(|| killed.elapsed()))
            })
            .map(Some)
        });
        let takeover = took?.map(|took| Takeover { took, stalled });
        if let Some(Takeover { took, .. }) = takeover {
            let excused = match self.scenario.layout {
                Layout::Quorum => LONGEST_PAUSE + 5 * stalled,
                _ => stalled,
            };
            ensure!(
                took <= TTL + MARGIN + excused,
                "slow takeover: {took:?} with a TTL of {TTL:?} and only {stalled:?} of stalls"
            );
        }
        self.register.announce(Order::Work)?;
        victims
            .iter()
            .try_for_each(|&index| self.workers[index].relaunch())?;
        Ok(takeover)
    }

    pub fn stop_and_look_for_leftovers(&mut self) -> Result<()> {
        self.heal()?;
        self.register.announce(Order::StopWorking)?;
        self.wait_for_all("idle")?;
        self.strangers
            .iter()
            .try_for_each(Strangers::check_unused)?;

        let servers = self.deployment.servers();
        // One for each server, or for each slot.
        let counters = if self.scenario.layout == Layout::Cluster {
            self.names().len()
        } else {
            1
        };
        for server in servers {
            let mut keys = Vec::<String>::new();
            wait_until("only fencing counters are left", || {
                keys = ask(server, &["KEYS", "*"])?;
                keys.retain(|key| !CACHE_KEYS.iter().any(|start| key.starts_with(start)));
                let are_counters = keys.iter().all(|key| key.starts_with("leasehold:fence:"));
                Ok((are_counters && keys.len() <= counters).then_some(()))
            })
            .with_context(|| format!("leftover keys: {keys:?}"))?;
        }
        wait_until("the idle clients run no script for a whole TTL", || {
            servers
                .iter()
                .try_for_each(|server| ask(server, &["CONFIG", "RESETSTAT"]))?;
            sleep(TTL);
            let calls = servers
                .iter()
                .map(|server| ask::<String>(server, &["INFO", "commandstats"]));
            Ok((!calls.collect::<Result<String>>()?.contains("cmdstat_eval")).then_some(()))
        })?;

        self.register.announce(Order::ShutDown)?;
        self.wait_for_all("clean")?;
        self.deployment.everyone().try_for_each(|server| {
            wait_until("the clients have closed their connections", || {
                Ok(clients(server)?.is_empty().then_some(()))
            })
        })
    }

    fn wait_for_all(&mut self, line: &str) -> Result<()> {
        for (index, worker) in self.workers.iter_mut().enumerate() {
            worker
                .process
                .wait_for(line)
                .with_context(|| label(index))?;
        }
        Ok(())
    }
}
