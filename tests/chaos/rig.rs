//! The processes and links of a run, and what each fault does to them.

use std::io::ErrorKind;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leasehold::testing::{History, Holder, Program, Proxy, Server, revoke};
use redis::{Commands, Connection, InfoDict};

use crate::register::{Register, Stage};
use crate::schedule::{LinkFault, ProcessFault, ServerFault, Storm, Timed};
use crate::{NAME, PATIENCE, Settings, TTL, WORKERS, stalls, wait_until, worker};

/// For the work of a takeover itself: a timer, two round trips, and noticing the result.
const MARGIN: Duration = Duration::from_millis(100);

pub struct Rig<'a> {
    workers: Vec<Worker>,
    links: Vec<Proxy>,
    server: Server,
    pub register: Register,
    register_server: Server,
    launcher: Launcher<'a>,
}

struct Worker {
    index: usize,
    url: String,
    process: Holder,
    pid: u32,
}

pub struct Takeover {
    pub took: Duration,
    pub stalled: Duration,
}

struct Launcher<'a> {
    program: &'a Program<6>,
    history: &'a History,
    settings: &'a Settings,
    register_url: String,
}

impl Launcher<'_> {
    fn launch(&self, index: usize, url: String) -> Result<Worker> {
        let mut process = self.program.spawn([
            &index.to_string(),
            &url,
            &self.register_url,
            self.history.path(),
            &self
                .settings
                .seed
                .wrapping_add(1 + index as u64)
                .to_string(),
            &self.settings.work_ms.to_string(),
        ])?;
        let pid = process.wait_for("started")?.parse()?;
        Ok(Worker {
            index,
            url,
            process,
            pid,
        })
    }

    fn relaunch(&self, worker: &mut Worker) -> Result<()> {
        *worker = self.launch(worker.index, worker.url.clone())?;
        Ok(())
    }
}

impl<'a> Rig<'a> {
    pub fn start(
        program: &'a Program<6>,
        history: &'a History,
        settings: &'a Settings,
    ) -> Result<Self> {
        let server = Server::start()?;
        let register_server = Server::start_with(&["--appendonly", "no"])?;
        let register = Register::connect(&register_server.url())?;
        let launcher = Launcher {
            program,
            history,
            settings,
            register_url: register_server.url(),
        };
        let links: Vec<_> = (0..WORKERS)
            .map(|_| Proxy::start(server.addr()))
            .collect::<Result<_, _>>()?;
        let workers = links
            .iter()
            .enumerate()
            .map(|(index, link)| launcher.launch(index, link.url()));
        let workers = workers.collect::<Result<_>>()?;
        Ok(Self {
            workers,
            links,
            server,
            register,
            register_server,
            launcher,
        })
    }

    /// Waits until every worker has had the lock again.
    pub fn settle(&mut self) -> Result<()> {
        let mut reads = |index| self.register.count(&format!("reads:{index}"));
        let before: Vec<_> = (0..WORKERS).map(&mut reads).collect::<Result<_>>()?;
        for (index, before) in before.into_iter().enumerate() {
            let what = format!("{} gets the lock again", worker::label(index));
            wait_until(&what, || Ok((reads(index)? > before).then_some(())))?;
        }
        Ok(())
    }

    pub fn storm(&mut self, storm: &Storm) -> Result<()> {
        let first = match storm.long_hold {
            Some(length) => self.register.order_long_hold(length)?.0,
            None => 0,
        };
        let Self {
            workers,
            links,
            server,
            launcher,
            ..
        } = self;
        let (launcher, history) = (&*launcher, launcher.history);
        thread::scope(|scope| {
            let mut running = Vec::new();
            for (index, (worker, link)) in workers.iter_mut().zip(&*links).enumerate() {
                let place = (index + WORKERS - first) % WORKERS;
                if let Some(fault) = storm.processes[place] {
                    running.push(scope.spawn(move || break_process(launcher, worker, fault)));
                }
                if let Some(fault) = storm.links[place] {
                    scope.spawn(move || break_link(history, &worker::label(index), link, fault));
                }
            }
            if let Some(fault) = storm.server {
                break_server(history, server, fault)?;
            }
            running
                .into_iter()
                .try_for_each(|fault| fault.join().expect("a fault panicked"))
        })
    }

    /// Gives nothing if a stall had cost the holder its lock before the kill.
    pub fn kill_holder(&mut self, waiters: usize) -> Result<Option<Takeover>> {
        // An earlier silence may have left connections dead, and that would be a second fault.
        self.links.iter().for_each(Proxy::cut);
        self.settle()?;
        let mut pids = vec![
            std::process::id(),
            pid(&self.server)?,
            pid(&self.register_server)?,
        ];
        pids.extend(self.workers.iter().map(|worker| worker.pid));
        let (holder, token) = self.register.order_long_hold(PATIENCE)?;
        // Long enough for the others to line up, and for a renewal.
        sleep(TTL / 2);

        let victims: Vec<_> = (0..=waiters)
            .rev()
            .map(|place| (holder + place) % WORKERS)
            .collect();
        let (mut marks, mut server) = (Vec::new(), connect(&self.server)?);
        let (took, stalled) = stalls::during(&pids, || {
            for &index in &victims {
                marks.push(self.launcher.history.fault(&worker::label(index), "killed"));
                self.workers[index].process.kill()?;
            }
            let killed = Instant::now();
            if self.register.count("fence")? != token {
                return Ok(None);
            }
            // This part of the promise needs no allowance for stalls.
            let left: i64 = server.pttl(NAME)?;
            ensure!(
                left <= TTL.as_millis() as i64,
                "slow takeover: the key has {left} ms left"
            );
            // The key has about two thirds of a TTL left, or more. Polling sooner only adds stalls.
            sleep(TTL / 2);
            wait_until("another worker takes over", || {
                Ok((self.register.count("fence")? > token).then(|| killed.elapsed()))
            })
            .map(Some)
        });
        let Some(took) = took? else {
            return self.relaunch(&victims).map(|()| None);
        };
        ensure!(
            took <= TTL + MARGIN + stalled,
            "slow takeover: {took:?} with a TTL of {TTL:?} and only {stalled:?} of stalls"
        );
        self.relaunch(&victims)?;
        Ok(Some(Takeover { took, stalled }))
    }

    fn relaunch(&mut self, victims: &[usize]) -> Result<()> {
        victims
            .iter()
            .try_for_each(|&index| self.launcher.relaunch(&mut self.workers[index]))
    }

    pub fn stop_and_look_for_leftovers(&mut self) -> Result<()> {
        // The proxies keep the server's end of a silenced connection open, whatever the client does.
        self.links.iter().for_each(Proxy::cut);
        self.settle()?;
        self.register.announce(Stage::StopWorking)?;
        self.wait_for_all("idle")?;

        let mut server = connect(&self.server)?;
        let mut keys = Vec::<String>::new();
        wait_until("only the fencing counter is left", || {
            keys = server.keys("*")?;
            Ok(matches!(&keys[..], [key] if key.starts_with("leasehold:fence:")).then_some(()))
        })
        .with_context(|| format!("leftover keys: {keys:?}"))?;
        wait_until("the idle clients run no script for a whole TTL", || {
            redis::cmd("CONFIG").arg("RESETSTAT").exec(&mut server)?;
            sleep(TTL);
            let calls: String = redis::cmd("INFO").arg("commandstats").query(&mut server)?;
            Ok((!calls.contains("cmdstat_eval")).then_some(()))
        })?;

        self.register.announce(Stage::ShutDown)?;
        self.wait_for_all("clean")?;
        wait_until("the clients have closed their connections", || {
            Ok((info(&mut server, "connected_clients")? == 1).then_some(()))
        })
    }

    fn wait_for_all(&mut self, line: &str) -> Result<()> {
        for worker in &mut self.workers {
            worker
                .process
                .wait_for(line)
                .with_context(|| worker::label(worker.index))?;
        }
        Ok(())
    }
}

fn break_process(
    launcher: &Launcher,
    worker: &mut Worker,
    timed: Timed<ProcessFault>,
) -> Result<()> {
    sleep(timed.after);
    let mark = |what| launcher.history.fault(&worker::label(worker.index), what);
    match timed.fault {
        ProcessFault::Kill => {
            let _mark = mark("killed");
            worker.process.kill()?;
            sleep(timed.lasts);
            launcher.relaunch(worker)
        }
        ProcessFault::Freeze => {
            let _mark = mark("frozen");
            worker.process.freeze()?;
            sleep(timed.lasts);
            Ok(worker.process.thaw()?)
        }
    }
}

fn break_link(history: &History, who: &str, link: &Proxy, timed: Timed<LinkFault>) {
    sleep(timed.after);
    let _mark = history.fault(
        who,
        match timed.fault {
            LinkFault::Cut => "link cut",
            LinkFault::Silence => "link silent",
            LinkFault::Delay(_) => "link slow",
            LinkFault::DelayThenSilence(_) => "link slow, then silent",
            LinkFault::DropReply => "reply dropped",
            LinkFault::Fragment => "link fragmented",
        },
    );
    match timed.fault {
        LinkFault::Cut => return link.cut(),
        LinkFault::Silence => link.silence(),
        LinkFault::Delay(delay) => link.delay(delay),
        LinkFault::DelayThenSilence(delay) => {
            link.delay(delay);
            // After the reply to a new holder's first renewal, and before it sends its second.
            sleep(TTL / 3 + delay + TTL / 60);
            link.silence();
        }
        LinkFault::DropReply => link.drop_next_reply(),
        LinkFault::Fragment => link.fragment(7),
    }
    sleep(timed.lasts);
    link.restore();
}

fn break_server(history: &History, server: &mut Server, timed: Timed<ServerFault>) -> Result<()> {
    sleep(timed.after);
    match timed.fault {
        ServerFault::FlushScripts => {
            let _mark = history.fault("server", "scripts flushed");
            redis::cmd("SCRIPT")
                .arg("FLUSH")
                .exec(&mut connect(server)?)?;
        }
        ServerFault::DeleteKey => {
            let _mark = history.removal("server", "key deleted", NAME);
            match revoke(&server.url(), NAME) {
                // The lock happened to be free.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
        ServerFault::Freeze => {
            let _mark = history.fault("server", "frozen");
            server.freeze()?;
            sleep(timed.lasts);
            server.thaw()?;
        }
        ServerFault::Restart => {
            let _mark = history.fault("server", "restarted");
            server.kill()?;
            sleep(timed.lasts / 2);
            server.restart()?;
        }
        ServerFault::RestartEmpty => {
            let _mark = history.removal("server", "restarted empty", NAME);
            server.restart_empty()?;
        }
    }
    Ok(())
}

fn connect(server: &Server) -> Result<Connection> {
    Ok(redis::Client::open(server.url())?.get_connection()?)
}

fn info(connection: &mut Connection, field: &str) -> Result<u32> {
    let info: InfoDict = redis::cmd("INFO").query(connection)?;
    info.get(field)
        .with_context(|| format!("INFO has no {field}"))
}

fn pid(server: &Server) -> Result<u32> {
    info(&mut connect(server)?, "process_id")
}
