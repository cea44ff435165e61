//! The worker's side of the line protocol in `benches/README.md`, for every Rust library.
//!
//! `benches/peers/rust` includes this module by path, so the peers run the very same loops.

mod args;
mod client;
mod loads;

use std::io::stdin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::time::{ClockId, clock_gettime};

use args::CommandArgs;
pub use client::LockClient;

/// The arguments of `open`.
pub struct Open {
    pub library: String,
    pub url: String,
    /// `None` leaves the library's default.
    pub ttl: Option<Duration>,
    /// The kind's word and its number.
    pub kind: (String, u32),
    pub replicas: u32,
    /// The server's certificate as PEM, with TLS.
    pub certificate: Option<Vec<u8>>,
}

impl Open {
    fn parse(line: &str) -> Result<Self> {
        let mut args = CommandArgs(line.split_whitespace());
        ensure!(
            args.next::<String>()? == "open",
            "expected `open`, got `{line}`"
        );
        Ok(Self {
            library: args.next()?,
            url: args.next()?,
            ttl: Some(args.micros()?).filter(|ttl| !ttl.is_zero()),
            kind: (args.next()?, args.next()?),
            replicas: args.next()?,
            certificate: args.path().map(std::fs::read).transpose()?,
        })
    }

    /// Refuses any other kind, and waiting for replicas.
    pub fn expect(&self, kind: &str) -> Result<()> {
        ensure!(self.kind.0 == kind, "it has no {}", self.kind.0);
        ensure!(self.replicas == 0, "it cannot wait for replicas");
        Ok(())
    }
}

/// Answers the driver until it closes standard input. `session` connects, then calls [`serve`].
pub fn run(session: impl AsyncFnOnce(Open) -> Result<()>) -> Result<()> {
    let Some(line) = next_line()? else {
        return Ok(());
    };
    let runtime = tokio::runtime::Runtime::new()?;
    if let Err(error) = runtime.block_on(async { session(Open::parse(&line)?).await }) {
        println!("error {}", format!("{error:#}").replace('\n', " "));
    }
    Ok(())
}

/// Confirms `open`, then carries out commands.
pub async fn serve<L: LockClient>(library: L) -> Result<()> {
    let library = Arc::new(library);
    let mut held = Vec::new();
    println!("ok");
    // Reading blocks only the main thread: every load runs in spawned tasks.
    while let Some(line) = next_line()? {
        let mut args = CommandArgs(line.split_whitespace());
        let figures = match args.next::<String>()?.as_str() {
            "cycle" => loads::cycle(&library, &mut args).await?,
            "flood" => loads::flood(&library, &mut args).await?,
            "rush" => loads::rush(&library, &mut args).await?,
            "hold" => {
                held.extend(loads::hold(&library, &mut args).await?);
                String::new()
            }
            "wait" => {
                loads::wait(&library, &mut args)?;
                String::new()
            }
            "lost" => {
                let lost = held.iter().flatten().filter(|guard| L::is_lost(guard));
                format!("lost={}", lost.count())
            }
            "cpu" => {
                let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?;
                format!("us={}", used.as_micros())
            }
            "memory" => format!("bytes={}", loads::resident_bytes()?),
            other => bail!("unknown command `{other}`"),
        };
        println!("ok {figures}");
    }
    Ok(())
}

fn next_line() -> Result<Option<String>> {
    Ok(stdin().lines().next().transpose()?)
}
