//! Each recipe, and local turns, under random faults, in memory on a paused clock. A seed repeats its run.

mod contended;
mod election;
mod local_turns;
mod once;
mod partitions;
mod transfer;

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use leasehold::Client;
use leasehold::memory::{Link, Server};
use tokio::time::sleep;

use crate::seeds::{RngExt, for_each_seed};
use crate::support::{ms, secs};

const SEEDS: u64 = 8;
const TTL: Duration = secs(3);

struct World {
    server: Server,
    rng: RefCell<Rng>,
}

fn simulate(scenario: impl AsyncFn(&World)) {
    for_each_seed(SEEDS, |rng| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let (server, rng) = (Server::new(), RefCell::new(rng));
        runtime.block_on(scenario(&World { server, rng }));
    });
}

impl World {
    async fn client(&self) -> (Client, Link) {
        let link = self.server.link();
        (
            Client::builder(link.url())
                .ttl(TTL)
                .connect()
                .await
                .unwrap(),
            link,
        )
    }

    async fn clients(&self, count: usize) -> (Vec<Client>, Vec<Link>) {
        let clients = futures_util::future::join_all((0..count).map(|_| self.client()));
        clients.await.into_iter().unzip()
    }

    fn up_to(&self, most: Duration) -> Duration {
        ms(self.rng.borrow_mut().u64(..=most.as_millis() as u64))
    }

    fn one_in(&self, n: u32) -> bool {
        self.rng.borrow_mut().one_in(n)
    }

    fn pick<T: Clone>(&self, options: &[T]) -> T {
        self.rng.borrow_mut().pick(options)
    }

    /// Slows or cuts a link, which costs no lease.
    fn jostle(&self, link: &Link) {
        match self.one_in(2) {
            true => link.cut(),
            false => link.delay(self.up_to(ms(30))),
        }
    }

    /// Has so many faults happen to the links, some of which outlast a TTL, and then mends them all.
    async fn disturb(&self, links: &[Link], faults: usize) {
        for _ in 0..faults {
            let link = self.pick(links);
            match self.pick(&[0, 1, 1, 2]) {
                0 => link.silence(),
                1 => link.restore(),
                _ => self.jostle(&link),
            }
            sleep(self.up_to(TTL / 2)).await;
        }
        links.iter().for_each(Link::restore);
    }
}
