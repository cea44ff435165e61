//! What the deployments' tests have in common.

use std::sync::{Arc, Mutex as Shared};
use std::time::Duration;

use leasehold::testing::Server;
use leasehold::{Error, ErrorKind, Lease, LockGuard, Mutex};
use redis::FromRedisValue;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::support::{PATIENCE, eventually, granted, hold, ms, secs, stays_pending};

/// Long enough to ride out a failover of about 3 s.
pub const FAILOVER_TTL: Duration = secs(12);

#[track_caller]
pub fn query<T: FromRedisValue>(server: &Server, command: &[&str]) -> T {
    let mut connection = redis::Client::open(server.url())
        .and_then(|client| client.get_connection_with_timeout(PATIENCE))
        .expect("connect");
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    let reply = redis::cmd(command[0])
        .arg(&command[1..])
        .query(&mut connection);
    reply.unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
}

#[track_caller]
pub fn run(server: &Server, command: &[&str]) {
    query::<()>(server, command);
}

/// Unlike `EXISTS`, this is never redirected.
pub fn keys(server: &Server) -> Vec<String> {
    query(server, &["KEYS", "*"])
}

pub fn has_key(server: &Server, key: &str) -> bool {
    keys(server).iter().any(|found| found == key)
}

/// Starts a task that locks `mutex`, and returns once it is in line on `server`.
pub async fn enqueue(
    mutex: &Mutex,
    name: &str,
    server: &Server,
) -> JoinHandle<Result<LockGuard, Error>> {
    let mutex = mutex.clone();
    let waiter = tokio::spawn(async move { mutex.lock().await });
    let is_queue = |key: &String| key.contains("leasehold:queue:") && key.ends_with(name);
    eventually("the waiter to be in line", || {
        keys(server).iter().any(is_queue)
    })
    .await;
    waiter
}

/// A holder, and a waiter behind it, with a TTL of [`FAILOVER_TTL`].
pub struct Contest {
    guard: LockGuard,
    waiter: JoinHandle<Result<LockGuard, Error>>,
}

impl Contest {
    /// Returns once `replica` knows of both.
    pub async fn start(url: &str, name: &str, replica: &Server) -> Self {
        let mut mutexes = Vec::new();
        for _ in 0..2 {
            let client = leasehold::Client::builder(url).ttl(FAILOVER_TTL);
            mutexes.push(client.connect().await.unwrap().mutex(name));
        }
        let guard = hold(&mutexes[0]).await;
        let waiter = enqueue(&mutexes[1], name, replica).await;
        Self { guard, waiter }
    }

    /// Asserts that the holder stays for a whole TTL more, and that the waiter follows it.
    pub async fn assert_holder_stays(mut self) {
        stays_pending("the waiter", FAILOVER_TTL, &mut self.waiter).await;
        assert!(self.guard.is_held(), "{:?}", self.guard);
        let token = self.guard.fencing_token();
        self.guard.release().await.unwrap();
        assert!(granted(self.waiter).await.fencing_token() > token);
    }
}

/// Clients that take one lock in turn, and panic if two hold it at once or a token falls.
pub struct Turns {
    tasks: JoinSet<()>,
    /// The latest lease, and how many each client has had.
    record: Arc<Shared<(Option<Lease>, Vec<u32>)>>,
}

impl Turns {
    pub fn start(mutexes: Vec<Mutex>) -> Self {
        let record = Arc::new(Shared::new((None::<Lease>, vec![0; mutexes.len()])));
        let mut tasks = JoinSet::new();
        for (index, mutex) in mutexes.into_iter().enumerate() {
            let record = record.clone();
            tasks.spawn(async move {
                loop {
                    let guard = match mutex.lock().await {
                        Ok(guard) => guard,
                        Err(error) => {
                            let expected = [ErrorKind::Unavailable, ErrorKind::NotReplicated];
                            assert!(expected.contains(&error.kind()), "{error:?}");
                            continue;
                        }
                    };
                    let earlier = record.lock().unwrap().0.replace(guard.lease());
                    if let Some(earlier) = earlier {
                        assert!(!earlier.is_held(), "two holders at once");
                        assert!(earlier.fencing_token() < guard.fencing_token());
                    }
                    record.lock().unwrap().1[index] += 1;
                    sleep(ms(30)).await;
                }
            });
        }
        Self { tasks, record }
    }

    /// Waits until every client has had several more turns.
    pub async fn go_on(&mut self) {
        let counts = || self.record.lock().unwrap().1.clone();
        let before = counts();
        let progress = async {
            while counts()
                .iter()
                .zip(&before)
                .any(|(now, then)| *now < then + 3)
            {
                sleep(ms(20)).await;
            }
        };
        tokio::select! {
            biased;
            ended = self.tasks.join_next() => panic!("a client stopped: {ended:?}"),
            went_on = timeout(secs(40), progress) => went_on.expect("more turns for every client"),
        }
    }
}
