//! A test on a paused clock does the same on each run.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use futures_util::future::try_join_all;
use leasehold::Client;
use leasehold::memory::{Link, Server};
use tokio::time::{Instant, sleep};

use crate::kind::Kind;
use crate::support::*;

const LENGTH: std::time::Duration = secs(30);

/// What happened, in order and with its time.
#[derive(Clone)]
struct Trace(Instant, Arc<Mutex<Vec<String>>>);

impl Trace {
    fn note(&self, event: String) {
        (self.1.lock().unwrap()).push(format!("{:?} {event}", self.0.elapsed()));
    }

    fn goes_on(&self) -> bool {
        self.0.elapsed() < LENGTH
    }
}

/// Round times make for many ties, where an order that is left to chance would show.
async fn pause(rng: &mut Rng) {
    sleep(ms(100 * rng.u64(..8))).await;
}

async fn lock(who: String, client: Client, mut rng: Rng, trace: Trace) {
    while trace.goes_on() {
        let kind = rng.choice(Kind::ALL).unwrap();
        let name = format!("{:?}", kind.rival());
        let lock = kind.lock(&client, &name).ttl(secs(2));
        match lock.lock_timeout(ms(500 * rng.u64(..6))).await {
            Ok(guard) => {
                trace.note(format!(
                    "{who} has {kind:?} {}",
                    guard.lease().fencing_token()
                ));
                pause(&mut rng).await;
                let left = guard.lease().remaining();
                let released = guard.release().await.map_err(|it| it.to_string());
                trace.note(format!("{who} had {left:?} left: {released:?}"));
            }
            Err(error) => trace.note(format!("{who}: {error}")),
        }
        pause(&mut rng).await;
    }
}

async fn read(who: String, client: Client, mut rng: Rng, trace: Trace) {
    let cache = client
        .cache("rows")
        .ttl(secs(1))
        .jitter(0.9)
        .stale_for(ms(300));
    while trace.goes_on() {
        let (value, fails) = (rng.u32(..), rng.u8(..3) == 0);
        let row = cache.get_or_refresh("row", async move || {
            sleep(ms(400)).await;
            if fails { Err(value) } else { Ok(Some(value)) }
        });
        let row = row.await.map_err(|it| it.to_string());
        trace.note(format!("{who} read {row:?}"));
        pause(&mut rng).await;
    }
}

async fn disturb(server: Server, links: [Link; 3], mut rng: Rng, trace: Trace) {
    while trace.goes_on() {
        sleep(secs(1)).await;
        let link = rng.choice(&links).unwrap();
        match rng.u8(..12) {
            0 => server.restart_empty(),
            1 | 2 => link.silence(),
            3 | 4 => link.delay(ms(100 * rng.u64(1..8))),
            5..8 => link.cut(),
            _ => links.iter().for_each(Link::restore),
        }
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn trace_of(seed: u64) -> Vec<String> {
    let (server, mut rng) = (Server::new(), Rng::with_seed(seed));
    let (links, trace) = (
        [(); 3].map(|()| server.link()),
        Trace(Instant::now(), Arc::default()),
    );
    let mut tasks = Vec::new();
    for (link, number) in links.iter().zip(0..) {
        let client = Client::connect(link.url()).await.unwrap();
        for task in 0..4 {
            let who = format!("{number}.{task}");
            tasks.push(tokio::spawn(lock(
                who.clone(),
                client.clone(),
                rng.fork(),
                trace.clone(),
            )));
            tasks.push(tokio::spawn(read(
                who,
                client.clone(),
                rng.fork(),
                trace.clone(),
            )));
        }
    }
    disturb(server, links, rng, trace.clone()).await;
    try_join_all(tasks).await.unwrap();
    trace.1.lock().unwrap().clone()
}

#[test]
fn a_busy_scenario_with_faults_has_the_same_trace_on_each_run() {
    for seed in 0..2 {
        let first = trace_of(seed);
        assert!(first.len() > 300, "{first:#?}");

        for again in [trace_of(seed), trace_of(seed)] {
            for (first, again) in first.iter().zip(&again) {
                assert_eq!(first, again, "with the seed {seed}");
            }
            assert_eq!(first.len(), again.len());
        }
    }
}
