//! The worker's side of the line protocol in `benches/README.md`, for every Rust library.
//!
//! `benches/peers/rust` includes this module by path, so the peers run the very same loops.

mod loads;

use std::future::Future;
use std::io::stdin;
use std::str::{FromStr, SplitWhitespace};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use rustix::time::{ClockId, clock_gettime};

/// A connected client of one library, for one kind of lock. To a cache, locking is a lookup.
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

    /// The holder's letter in the journal. `None` for a mutex, which has a counter instead.
    fn letter(_guard: &Self::Guard) -> Option<u8> {
        None
    }

    /// How often a cache has called its loader.
    fn loads(&self) -> u64 {
        0
    }
}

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
        let mut words = Words(line.split_whitespace());
        ensure!(
            words.next::<String>()? == "open",
            "expected `open`, got `{line}`"
        );
        Ok(Self {
            library: words.next()?,
            url: words.next()?,
            ttl: Some(words.micros()?).filter(|ttl| !ttl.is_zero()),
            kind: (words.next()?, words.next()?),
            replicas: words.next()?,
            certificate: words.path().map(std::fs::read).transpose()?,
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
            "rush" => loads::rush(&library, &mut words).await?,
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

    /// A Unix time.
    fn moment(&mut self) -> Result<Instant> {
        Ok(Instant::now() + self.micros()?.saturating_sub(UNIX_EPOCH.elapsed()?))
    }

    /// The last argument, which may contain spaces, or be left out.
    fn path(&mut self) -> Option<String> {
        Some(self.0.by_ref().collect::<Vec<_>>().join(" ")).filter(|path| !path.is_empty())
    }
}
