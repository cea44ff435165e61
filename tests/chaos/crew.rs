//! A worker's process and its links as the run sees them, and what each fault does to them.

use std::thread::sleep;

use anyhow::Result;
use leasehold::testing::{History, Holder, Program, Proxy};

use crate::TTL;
use crate::round::{LinkFault, ProcessFault, Timed};
use crate::worker::{Brief, label};

pub struct Worker<'a> {
    program: &'a Program<1>,
    brief: Brief,
    pub process: Holder,
    pub pid: u32,
}

impl<'a> Worker<'a> {
    pub fn launch(program: &'a Program<1>, brief: Brief) -> Result<Self> {
        let mut process = program.spawn([&serde_json::to_string(&brief)?])?;
        let pid = process.wait_for("started")?.parse()?;
        Ok(Self {
            program,
            brief,
            process,
            pid,
        })
    }

    pub fn relaunch(&mut self) -> Result<()> {
        *self = Self::launch(self.program, self.brief.clone())?;
        Ok(())
    }

    pub fn suffer(&mut self, history: &History, timed: Timed<ProcessFault>) -> Result<()> {
        sleep(timed.after);
        let who = label(self.brief.index);
        match timed.fault {
            ProcessFault::Kill => {
                let _mark = history.fault(&who, "killed");
                self.process.kill()?;
                sleep(timed.lasts);
                self.relaunch()
            }
            ProcessFault::Freeze => {
                let _mark = history.fault(&who, "frozen");
                self.process.freeze()?;
                sleep(timed.lasts);
                Ok(self.process.thaw()?)
            }
        }
    }
}

/// Breaks a worker's links to all the servers alike.
pub fn break_links(history: &History, who: &str, links: &[Proxy], timed: Timed<LinkFault>) {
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
            LinkFault::Throttle(_) => "link throttled",
        },
    );
    let each = |act: &dyn Fn(&Proxy)| links.iter().for_each(act);
    match timed.fault {
        LinkFault::Cut => return each(&Proxy::cut),
        LinkFault::Silence => each(&Proxy::silence),
        LinkFault::Delay(delay) => each(&|link| link.delay(delay)),
        LinkFault::DelayThenSilence(delay) => {
            each(&|link| link.delay(delay));
            // After the reply to a new holder's first renewal, and before it sends its second.
            sleep(TTL / 3 + delay + TTL / 60);
            each(&Proxy::silence);
        }
        LinkFault::DropReply => each(&Proxy::drop_next_reply),
        LinkFault::Fragment => each(&|link| link.fragment(7)),
        LinkFault::Throttle(rate) => each(&|link| link.throttle(rate)),
    }
    sleep(timed.lasts);
    each(&Proxy::restore);
}
