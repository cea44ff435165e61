//! One client, driven by a test. It reads `[id, request]` from each line of its input, serves the
//! requests side by side, and prints `[id, answer]` as each ends.
//!
//! It is also compiled as a binary of every release. So it may use only the API of the oldest one,
//! and only the library's own dependencies.

mod cache;
mod inspect;
mod locks;
mod request;

use std::collections::HashMap;
use std::rc::Rc;
use std::{env, io, thread};

use leasehold::{Client, Error};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, LocalSet, spawn_local};

use self::cache::Rows;
use self::locks::Locks;
use self::request::{Id, PREFIX, Request, Settings};

struct Peer {
    client: Client,
    locks: Locks,
    rows: Rows,
}

impl Peer {
    async fn connect(settings: Settings) -> Result<Self, Error> {
        let mut builder = Client::builder(&settings.url)
            .prefix(PREFIX)
            .label(&settings.label)
            .request_timeout(settings.request_timeout)
            .ttl(settings.long_ttl)
            .max_ttl(settings.long_ttl)
            .min_replicas(settings.min_replicas);
        if let Some((user, password)) = settings.sentinel_login {
            builder = builder.sentinel_user(user).sentinel_password(password);
        }
        let client = builder.connect().await?;
        Ok(Self {
            locks: Locks::new(&client),
            rows: Rows::new(&client),
            client,
        })
    }

    async fn answer(&self, id: Id, request: Request) -> Result<Value, Error> {
        let (client, locks, rows) = (&self.client, &self.locks, &self.rows);
        Ok(match request {
            Request::Ping | Request::Cancel(_) => json!(client.ping().await?),
            Request::Lock(lock) => json!(locks.lock(id, &lock).await?),
            Request::TryLock(lock) => json!(locks.try_lock(id, &lock).await?),
            Request::Downgrade(writer, lock) => json!(locks.downgrade(id, writer, &lock).await?),
            Request::Release(guard) => json!(locks.release(guard).await?),
            Request::IsHeld(guard) => json!(locks.lease(guard).is_held()),
            Request::Lost(guard) => json!(format!("{:?}", locks.lease(guard).lost().await)),
            Request::Get(key) => json!(rows.get(&key).await?),
            Request::Insert(row) => json!(rows.insert(row).await?),
            Request::Invalidate(key) => json!(rows.invalidate(&key).await?),
            Request::Load(row) => rows.load(row, false).await?,
            Request::SlowLoad(row) => rows.load(row, true).await?,
            Request::SlowRefresh(row) => json!(rows.refresh(row).await?),
            Request::AwaitLoad => json!(rows.await_load().await),
            Request::FinishLoad => json!(rows.finish_load()),
            Request::Status(name) => inspect::describe(&client.status(name).await?),
            Request::List(pattern) => {
                let statuses = client.list(pattern).await?;
                statuses.iter().map(inspect::describe).collect()
            }
            Request::Break(name, token) => json!(client.break_grant(name, token).await?),
        })
    }
}

/// Returns when the input ends, so that a peer cannot outlive its test.
async fn serve(peer: Rc<Peer>) {
    let (sender, mut lines) = mpsc::unbounded_channel();
    thread::spawn(move || {
        let mut input = io::stdin().lines().map_while(Result::ok);
        input.try_for_each(|line| sender.send(line))
    });
    let mut tasks: HashMap<Id, JoinHandle<()>> = HashMap::new();
    while let Some(line) = lines.recv().await {
        let (id, request) = serde_json::from_str(&line).expect("a request");
        if let Request::Cancel(earlier) = request {
            tasks[&earlier].abort();
        }
        let peer = Rc::clone(&peer);
        let task = spawn_local(async move {
            let answer = peer.answer(id, request).await.unwrap_or_else(|error| {
                eprintln!("request {id} failed: {error}");
                json!({ "error": format!("{:?}", error.kind()) })
            });
            println!("{}", json!([id, answer]));
        });
        tasks.insert(id, task);
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let settings = env::args().nth(1).expect("the settings as an argument");
    let settings = serde_json::from_str(&settings).expect("settings");
    let peer = Peer::connect(settings).await.expect("connect");
    LocalSet::new().run_until(serve(Rc::new(peer))).await;
}
