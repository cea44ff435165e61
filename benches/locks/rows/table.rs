//! Every row, in the order in which they run. Rows on the same servers stand together.

use std::time::Duration;

use super::{Row, Run, cycling, holding, secs, stampede};
use crate::libraries::Kind;
use crate::metric::Sample;
use crate::servers::{Layout, Minority};

use cycling::{one_name, own_names, solo};

pub const EVERY_PEER: &[&str] = &["recipe", "distkit", "rslock", "rueidis", "redisson"];
#[rustfmt::skip]
const CONTENDED: &[&str] = &["local-turns", "recipe", "distkit", "rslock", "rueidis", "redisson"];
const SENTINEL_CONTENDED: &[&str] = &["local-turns", "redisson"];
const CLUSTER_CONTENDED: &[&str] = &["local-turns", "rslock-tuned", "redisson"];
pub const RECIPE: &[&str] = &["recipe-tuned"];

/// Without the variants that differ from another only under contention.
pub const UNCONTENDED: &[&str] = &[
    "recipe-tuned",
    "distkit",
    "rslock",
    "rueidis",
    "redisson-default",
    "redisson-tuned",
];

/// The libraries that renew, at their best.
const RENEWING: &[&str] = &[
    "recipe-tuned",
    "distkit-tuned",
    "rueidis-tuned",
    "redisson-tuned",
];

pub const REDISSON: &[&str] = &["redisson-default", "redisson-tuned"];
const SEMAPHORES: &[&str] = &["redisson-default", "redisson-tuned", "rsemaphore"];
pub const RSLOCK: &[&str] = &["rslock-tuned"];
const RSLOCK_AND_REDISSON: &[&str] = &["rslock-tuned", "redisson-default", "redisson-tuned"];
pub const BY_HAND: &[&str] = &["recipe-default"];

const MIXED: Kind = Kind::RwLock(10);
/// So few that, even on two cores, a holder too many meets the others.
const PERMITS: Kind = Kind::Semaphore(2);

/// A short row of mutexes on one server, whose runs measure for `ms`.
const fn row(
    name: &'static str,
    work: &'static str,
    peers: &'static [&'static str],
    ms: u64,
    measure: fn(&mut Run) -> anyhow::Result<Sample>,
) -> Row {
    Row {
        name,
        work,
        peers,
        kind: Kind::Mutex,
        layout: Layout::Single,
        length: Duration::from_millis(ms),
        long: false,
        measure,
    }
}

impl Row {
    const fn of(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    const fn on(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    const fn long(self) -> Self {
        Self { long: true, ..self }
    }
}

#[rustfmt::skip]
pub static ROWS: &[Row] = &[
    row("solo", "One task, lock and awaited release, loopback", UNCONTENDED, 1000, solo),
    row("paced", "One task, with 1 ms between cycles", RECIPE, 1000, cycling::paced),
    row("beside", "One task, while its client holds another lock", RECIPE, 1000, cycling::beside_holder),
    row("link", "One task, lock and awaited release, over a 1 ms round trip", RENEWING, 500, cycling::over_link),
    row("names", "256 tasks on their own names", UNCONTENDED, 1000, own_names),
    row("hot-64", "64 tasks in 4 processes on one name, 100 µs of work, 1 ms between turns",
        CONTENDED, 2000, |run| one_name(run, 64)),
    row("hot-640", "640 tasks in 4 processes on one name, 100 µs of work, 1 ms between turns",
        &["distkit-tuned", "redisson-tuned", "redisson-fair-tuned"], 2000, |run| one_name(run, 640)),
    row("killed", "Holder killed, 1 s TTL", RENEWING, 500, holding::killed),

    row("cache-solo", "Cache hits, one task", BY_HAND, 300, solo).of(Kind::Cache(0)),
    row("cache-hits", "Cache hits, 256 tasks on their own keys", BY_HAND, 1000, own_names).of(Kind::Cache(0)),
    row("cache-stampede-1k", "8 processes with 1,000 callers each miss one key, whose load takes 200 ms",
        BY_HAND, 0, |run| stampede::measure(run, 1_000)).of(Kind::Cache(200)),
    row("cache-stampede-10k", "8 processes with 10,000 callers each miss one key, whose load takes 200 ms",
        BY_HAND, 0, |run| stampede::measure(run, 10_000)).of(Kind::Cache(200)),

    row("rwlock-solo", "Read-write lock, one task, reading and writing in turn", REDISSON, 500, solo).of(Kind::RwLock(2)),
    row("rwlock-names", "Read-write lock, 256 tasks on their own names, 1 turn in 10 writes", REDISSON, 500, own_names).of(MIXED),
    row("rwlock-hot", "Read-write lock, 64 tasks as in hot-64, 1 turn in 10 writes", REDISSON, 1000, |run| one_name(run, 64)).of(MIXED),
    row("rwlock-waiters-100", "Read-write lock, 100 tasks as in rwlock-hot", &[], 700, |run| one_name(run, 100)).of(MIXED),
    row("rwlock-waiters-1000", "Read-write lock, 1,000 tasks as in rwlock-hot", &[], 700, |run| one_name(run, 1000)).of(MIXED),
    row("rwlock-readers-100", "10 names with 100 readers each, 1 s TTL", &[], 1000, |run| holding::readers(run, 100)).of(Kind::RwLock(0)),
    row("rwlock-readers-1000", "One name with 1,000 readers, 1 s TTL", &[], 1000, |run| holding::readers(run, 1000)).of(Kind::RwLock(0)),

    row("semaphore-solo", "Semaphore, one task", SEMAPHORES, 500, solo).of(PERMITS),
    row("semaphore-names", "Semaphore, 256 tasks on their own names", SEMAPHORES, 500, own_names).of(PERMITS),
    row("semaphore-hot", "Semaphore of 2 permits, 64 tasks as in hot-64", SEMAPHORES, 1000, |run| one_name(run, 64)).of(PERMITS),
    row("semaphore-waiters-100", "Semaphore, 100 tasks as in semaphore-hot", &[], 700, |run| one_name(run, 100)).of(PERMITS),
    row("semaphore-waiters-1000", "Semaphore, 1,000 tasks as in semaphore-hot", &[], 700, |run| one_name(run, 1000)).of(PERMITS),

    row("tls-solo", "TLS, one task", RSLOCK_AND_REDISSON, 400, solo).on(Layout::Tls),
    row("tls-names", "TLS, 256 tasks on their own names", RSLOCK_AND_REDISSON, 500, own_names).on(Layout::Tls),
    row("sentinel-solo", "Sentinel, one task", REDISSON, 400, solo).on(Layout::Sentinel(0)),
    row("sentinel-names", "Sentinel, 256 tasks on their own names", REDISSON, 500, own_names).on(Layout::Sentinel(0)),
    row("sentinel-hot", "Sentinel, 64 tasks as in hot-64", SENTINEL_CONTENDED, 1000, |run| one_name(run, 64)).on(Layout::Sentinel(0)),
    row("replicas-solo", "Sentinel with min_replicas(1), one task", REDISSON, 400, solo).on(Layout::Sentinel(1)),
    row("replicas-names", "Sentinel with min_replicas(1), 256 tasks on their own names", REDISSON, 500, own_names).on(Layout::Sentinel(1)),
    row("cluster-solo", "Cluster of 3 shards, one task", RSLOCK_AND_REDISSON, 400, solo).on(Layout::Cluster),
    row("cluster-names", "Cluster of 3 shards, 256 tasks on their own names", RSLOCK_AND_REDISSON, 500, own_names).on(Layout::Cluster),
    row("cluster-hot", "Cluster of 3 shards, 64 tasks as in hot-64", CLUSTER_CONTENDED, 1000, |run| one_name(run, 64)).on(Layout::Cluster),
    row("redlock-names", "Redlock on 5 servers, 256 tasks on their own names", RSLOCK_AND_REDISSON, 500, own_names).on(Layout::Quorum(Minority::Healthy)),
    row("redlock-solo", "Redlock on 5 servers, one task", RSLOCK_AND_REDISSON, 400, solo).on(Layout::Quorum(Minority::Healthy)),
    row("redlock-frozen", "Redlock, one task, 2 of 5 servers frozen from the start", RSLOCK, 400, solo).on(Layout::Quorum(Minority::Frozen)),
    row("redlock-dead", "Redlock, one task, 2 of 5 servers dead from the start", RSLOCK, 400, solo).on(Layout::Quorum(Minority::Dead)),

    row("held", "100,000 locks held, 5 s TTL", RENEWING, 5000, |run| holding::many(run, 100_000, secs(5))).long(),
    row("flood", "1,000 locks held, 1 s TTL, while 20,000 tasks ask for new names and give up after 100 ms",
        &["recipe-tuned", "distkit-tuned"], 4000, holding::flood).long(),
    row("idle", "An idle client, then 1,000 idle waiters behind one holder",
        &["distkit-default", "rueidis-default", "redisson-default"], 5000, holding::idle).long(),
    row("scale-10k", "10,000 locks held, 30 s TTL", &[], 30_000, |run| holding::many(run, 10_000, secs(30))).long(),
    row("scale-100k", "100,000 locks held, 30 s TTL", &[], 30_000, |run| holding::many(run, 100_000, secs(30))).long(),
    row("scale-1m", "1,000,000 locks held, 30 s TTL", &[], 30_000, |run| holding::many(run, 1_000_000, secs(30))).long(),
];
