//! The worker's side of the line protocol in `benches/README.md`, for every Rust library.
//!
//! `benches/peers/rust` includes this module by path, so the peers run the very same loops.

mod loads;

use std::future::Future;
use std::io::stdin;
use std::str::{FromStr, SplitWhitespace};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::time::{ClockId, clock_gettime};

/// A connected client of one lock library.
pub trait Library: Send + Sync + 'static {
    /// A handle on one name. Each task makes its own, once.
    type Lock: Send + Sync;
    type Guard: Send + 'static;

    fn handle(&self, name: String) -> Result<Self::Lock>;

    /// Waits for the grant.
    fn lock(&self, lock: &Self::Lock) -> impl Future<Output = Result<Self::Guard>> + Send;

    /// Waits until the server has confirmed the release.
    fn release(&self, guard: Self::Guard) -> impl Future<Output = Result<()>> + Send;

    /// Starts renewing, if the library leaves that to its user.
    fn keep(&self, _guard: &mut Self::Guard) {}

    /// Whether the library has told the holder that the lock is lost.
    fn is_lost(guard: &Self::Guard) -> bool;
}

/// The arguments of `open`.
pub struct Open {
    pub library: String,
    pub url: String,
    /// `None` leaves the library's default.
    pub ttl: Option<Duration>,
}

/// Answers the driver until it closes standard input. `session` connects, then calls [`serve`].
pub fn run(session: impl AsyncFn(Open) -> Result<()>) -> Result<()> {
    while let Some(line) = next_line()? {
        // A runtime per session, so that no task outlives `close` to disturb the next library.
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(async {
            let mut words = Words(line.split_whitespace());
            if words.next::<String>()? != "open" {
                bail!("expected `open`, got `{line}`");
            }
            session(Open {
                library: words.next()?,
                url: words.next()?,
                ttl: Some(words.micros()?).filter(|ttl| !ttl.is_zero()),
            })
            .await
        });
        drop(runtime);
        match outcome {
            Ok(()) => println!("ok"),
            Err(error) => println!("error {}", format!("{error:#}").replace('\n', " ")),
        }
    }
    Ok(())
}

/// Confirms `open`, then carries out commands until `close`.
pub async fn serve<L: Library>(library: L) -> Result<()> {
    let library = Arc::new(library);
    let mut held = Vec::new();
    println!("ok");
    // Reading blocks only the main thread: every load runs in spawned tasks.
    while let Some(line) = next_line()? {
        let mut words = Words(line.split_whitespace());
        let figures = match words.next::<String>()?.as_str() {
            "cycle" => loads::cycle(&library, &mut words).await?,
            "flood" => loads::flood(&library, &mut words).await?,
            "hold" => {
                held.extend(loads::hold(&library, &mut words).await?);
                String::new()
            }
            "wait" => {
                loads::wait(&library, &mut words)?;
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
            "memory" => format!("bytes={}", resident_bytes()?),
            "close" => break,
            other => bail!("unknown command `{other}`"),
        };
        println!("ok {figures}");
    }
    Ok(())
}

fn next_line() -> Result<Option<String>> {
    Ok(stdin().lines().next().transpose()?)
}

fn resident_bytes() -> Result<usize> {
    let stats = memory_stats::memory_stats().context("cannot read this process's memory use")?;
    Ok(stats.physical_mem)
}

/// The words of a command that are still unread.
struct Words<'a>(SplitWhitespace<'a>);

impl Words<'_> {
    fn next<T: FromStr>(&mut self) -> Result<T> {
        let word = self.0.next().context("too few arguments")?;
        let parsed = word.parse().ok();
        parsed.with_context(|| format!("bad argument `{word}`"))
    }

    fn micros(&mut self) -> Result<Duration> {
        self.next().map(Duration::from_micros)
    }

    /// The last argument, which may contain spaces.
    fn rest(&mut self) -> String {
        self.0.by_ref().collect::<Vec<_>>().join(" ")
    }
}
