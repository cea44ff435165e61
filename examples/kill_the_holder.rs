//! Kills a process that holds a lock, and watches the next one take over.
//!
//! It starts a server of its own: `cargo run --example kill_the_holder --features testing`

use std::time::{Duration, Instant};

use leasehold::Client;
use leasehold::testing::{Program, Server};

const TTL: Duration = Duration::from_secs(2);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let job = Program::new(async |[url]| {
        let guard = Client::connect(&url)
            .await?
            .mutex("job")
            .ttl(TTL)
            .lock()
            .await?;
        println!("holding {}", guard.fencing_token());
        std::future::pending().await
    });
    let server = Server::start()?;
    let mut holder = job.spawn([&server.url()])?;
    let first_token: u64 = holder.wait_for("holding")?.parse()?;
    println!("a child process holds the lock with token {first_token}");

    let mutex = Client::connect(server.url()).await?.mutex("job");
    holder.kill()?;
    let killed = Instant::now();
    println!("killed it: the lock comes free within its TTL of {TTL:?}");

    let guard = mutex.lock_timeout(10 * TTL).await?;
    let token = guard.fencing_token();
    println!(
        "took over after {:.2?} with token {token}",
        killed.elapsed()
    );
    anyhow::ensure!(token > first_token, "the token did not rise");
    Ok(guard.release().await?)
}
