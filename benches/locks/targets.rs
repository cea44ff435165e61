//! What leasehold should reach, and whether it did.

use crate::libraries::{LIBRARIES, OURS, OURS_WITH_TURNS, selects};
use crate::metric::{Metric, number};
use crate::results::Results;
use crate::rows::cycling::{
    CLIENT_CPU, CYCLES, GRANTS, HIT_REQUESTS, HITS, LONGEST_WAIT, MEDIAN, OPERATIONS, REQUESTS,
    SERVER_CPU,
};
use crate::rows::holding::{
    CLIENT_LOAD, GROWTH, IDLE_CPU, IDLE_REQUESTS, LOST, MEMORY, RENEWAL_CPU, SERVER_LOAD, TAKEOVER,
    WAITING_CPU, WAITING_OPERATIONS,
};
use crate::rows::stampede::{ALL_REQUESTS, LAST_SERVED, LOADS};
use crate::rows::table::{BY_HAND, EVERY_PEER, RECIPE, REDISSON, RSLOCK, UNCONTENDED};

use Baseline::{Best, EveryRun, Own, WithTurns};

/// A row, a metric, a limit, and what the limit multiplies. It is a ceiling on a cost and a floor
/// under a rate.
pub struct Target(pub &'static str, Metric, f64, Baseline);

enum Baseline {
    /// Nothing: the limit is a figure that the highest run must meet.
    EveryRun,
    /// The best median among these libraries, which the text names.
    Best(&'static str, &'static [&'static str]),
    /// The same, for leasehold with local turns.
    WithTurns(&'static str, &'static [&'static str]),
    /// leasehold's median in another row.
    Own(&'static str),
}

#[rustfmt::skip]
const UNFAIR: &[&str] = &["recipe", "distkit", "rslock", "rueidis", "redisson-default", "redisson-tuned"];

/// Growth counts as linear if ten times the locks cost at most this much more each.
const LINEAR: f64 = 1.5;

/// A cost counts as flat if ten times the waiters, readers or callers raise it by at most this.
const FLAT: f64 = 1.25;

#[rustfmt::skip]
pub static TARGETS: &[Target] = &[
    Target("solo", MEDIAN, 1.25, Best("the recipe", RECIPE)),
    Target("solo", CLIENT_CPU, 1.5, Best("the recipe", RECIPE)),
    Target("solo", MEDIAN, 1.0, Best("Redisson", REDISSON)),
    Target("link", MEDIAN, 1.1, Best("the recipe", RECIPE)),
    Target("names", CYCLES, 1.3, Best("the fastest peer", UNCONTENDED)),
    Target("hot-64", GRANTS, 1.5, Best("the fastest peer", EVERY_PEER)),
    Target("hot-64", GRANTS, 3.0, WithTurns("the fastest peer", EVERY_PEER)),
    Target("hot-64", LONGEST_WAIT, 0.2, WithTurns("the best unfair peer", UNFAIR)),
    Target("hot-64", GRANTS, 2.0, Best("Redisson's fair lock", &["redisson-fair"])),
    Target("hot-64", GRANTS, 1.0, Best("Redisson's `RLock`", REDISSON)),
    Target("hot-64", LONGEST_WAIT, 0.2, Best("the best unfair peer", UNFAIR)),
    Target("hot-64", REQUESTS, 2.2, EveryRun),
    Target("hot-64", OPERATIONS, 2.2, EveryRun),
    Target("hot-640", REQUESTS, 2.2, EveryRun),
    Target("hot-640", OPERATIONS, 2.2, EveryRun),
    Target("hot-640", GRANTS, 0.8, Own("hot-64")),
    Target("killed", TAKEOVER, 20.0, EveryRun),
    // The margin is for the client's `PING` every few seconds.
    Target("cache-solo", HIT_REQUESTS, 1.01, EveryRun),
    Target("cache-hits", MEDIAN, 1.25, Best("a bare `GET` with decoding", BY_HAND)),
    Target("cache-hits", HITS, 0.8, Best("a bare `GET` with decoding", BY_HAND)),
    Target("cache-stampede-1k", LOADS, 1.0, EveryRun),
    Target("cache-stampede-1k", LAST_SERVED, 1.0, Best("the hand-written loop", BY_HAND)),
    Target("cache-stampede-10k", LOADS, 1.0, EveryRun),
    Target("cache-stampede-10k", LAST_SERVED, 1.0, Best("the hand-written loop", BY_HAND)),
    Target("cache-stampede-10k", ALL_REQUESTS, FLAT, Own("cache-stampede-1k")),
    Target("rwlock-solo", CYCLES, 1.0, Best("Redisson", REDISSON)),
    Target("rwlock-names", CYCLES, 1.0, Best("Redisson", REDISSON)),
    Target("rwlock-names", CYCLES, 0.5, Own("names")),
    Target("rwlock-hot", GRANTS, 1.0, Best("Redisson", REDISSON)),
    Target("rwlock-waiters-1000", SERVER_CPU, FLAT, Own("rwlock-waiters-100")),
    Target("rwlock-waiters-1000", OPERATIONS, FLAT, Own("rwlock-waiters-100")),
    Target("rwlock-readers-1000", RENEWAL_CPU, FLAT, Own("rwlock-readers-100")),
    Target("rwlock-readers-1000", LOST, 0.0, EveryRun),
    Target("semaphore-solo", CYCLES, 1.0, Best("Redisson's expirable permits", REDISSON)),
    Target("semaphore-names", CYCLES, 1.0, Best("Redisson's expirable permits", REDISSON)),
    Target("semaphore-names", CYCLES, 1.0, Best("Redisson's `RSemaphore`", &["rsemaphore"])),
    Target("semaphore-names", CYCLES, 0.5, Own("names")),
    Target("semaphore-hot", GRANTS, 1.0, Best("Redisson's expirable permits", REDISSON)),
    Target("semaphore-waiters-1000", SERVER_CPU, FLAT, Own("semaphore-waiters-100")),
    Target("semaphore-waiters-1000", OPERATIONS, FLAT, Own("semaphore-waiters-100")),
    Target("cluster-names", CYCLES, 1.0, Best("rslock", RSLOCK)),
    Target("redlock-frozen", MEDIAN, 2.0, Own("redlock-solo")),
    Target("redlock-dead", MEDIAN, 2.0, Own("redlock-solo")),
    Target("held", LOST, 0.0, EveryRun),
    Target("held", MEMORY, 600.0, EveryRun),
    Target("held", RENEWAL_CPU, 0.65, Best("one script per lock", RECIPE)),
    Target("scale-10k", LOST, 0.0, EveryRun),
    Target("scale-100k", LOST, 0.0, EveryRun),
    Target("scale-100k", MEMORY, LINEAR, Own("scale-10k")),
    Target("scale-100k", CLIENT_LOAD, LINEAR, Own("scale-10k")),
    Target("scale-100k", SERVER_LOAD, LINEAR, Own("scale-10k")),
    Target("scale-1m", LOST, 0.0, EveryRun),
    Target("scale-1m", MEMORY, LINEAR, Own("scale-100k")),
    Target("scale-1m", CLIENT_LOAD, LINEAR, Own("scale-100k")),
    Target("scale-1m", SERVER_LOAD, LINEAR, Own("scale-100k")),
    Target("flood", LOST, 0.0, EveryRun),
    // A queue that grew steadily would approach 3.
    Target("flood", GROWTH, 1.5, EveryRun),
    Target("idle", IDLE_REQUESTS, 1.0, EveryRun),
    Target("idle", IDLE_CPU, 1.0, EveryRun),
    // Renewing each waiter every third of 10 s takes 300.
    Target("idle", WAITING_OPERATIONS, 500.0, EveryRun),
    Target("idle", WAITING_CPU, 20.0, EveryRun),
];

impl Target {
    pub fn text(&self) -> String {
        let Self(_, metric, limit, baseline) = self;
        let bound = ["at most", "at least"][usize::from(metric.higher_is_better)];
        let unit = match baseline {
            EveryRun => "in every run".to_owned(),
            Best(text, _) => format!("× {text}"),
            WithTurns(text, _) => format!("× {text}, with local turns"),
            Own(row) => format!("× its own in {row}"),
        };
        format!("{}: {bound} {limit} {unit}", metric.label)
    }

    /// The figure reached, and whether it meets the target. `None` if it could not be compared.
    pub fn judge(&self, results: &Results) -> Option<(String, bool)> {
        let &Self(row, metric, limit, ref baseline) = self;
        let subject = match baseline {
            WithTurns(..) => OURS_WITH_TURNS,
            _ => OURS,
        };
        let cell = results.get(row, subject)?;
        if cell.failure.is_some() {
            return Some(("the run failed".to_owned(), false));
        }
        let ours = cell.summary(metric)?;
        let median = |row, library| Some(results.get(row, library)?.summary(metric)?.median);
        let (reached, text) = match baseline {
            EveryRun => (ours.highest, number(ours.highest)),
            Own(other) => {
                let ratio = ours.median / median(other, OURS)?;
                (ratio, number(ratio) + " ×")
            }
            Best(_, choices) | WithTurns(_, choices) => {
                let names = LIBRARIES.iter().map(|library| library.name);
                let peers: Vec<_> = names.filter(|name| selects(choices, name)).collect();
                let mut measured: Vec<_> = peers
                    .iter()
                    .filter_map(|name| Some((median(row, name)?, name)))
                    .collect();
                measured.sort_by(|a, b| a.0.total_cmp(&b.0));
                if metric.higher_is_better {
                    measured.reverse();
                }
                let (_, name) = measured.first()?;
                let ratio = cell.ratio_to(results.get(row, name)?, metric)?;
                let note = match peers.len() - measured.len() {
                    0 => format!(" × {name}"),
                    absent => format!(" × {name} ({absent} of {} not measured)", peers.len()),
                };
                (ratio.median, format!("{ratio}{note}"))
            }
        };
        let met = if metric.higher_is_better {
            reached >= limit
        } else {
            reached <= limit
        };
        Some((text, met))
    }
}
