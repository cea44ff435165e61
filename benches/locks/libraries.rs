//! The libraries that can be measured. Their settings are made in their workers.

/// A worker program that `benches/compare` builds.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Rust,
    Rueidis,
    Redisson,
}

impl Peer {
    pub const ALL: [Self; 3] = [Self::Rust, Self::Rueidis, Self::Redisson];

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Rueidis => "rueidis",
            Self::Redisson => "redisson",
        }
    }
}

/// What a worker's handles are.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Mutex,
    /// One of this many turns writes. With 0, none does.
    RwLock(u32),
    /// With this many permits.
    Semaphore(u32),
    /// Whose loader takes this many ms.
    Cache(u32),
}

impl Kind {
    /// As `open` takes it.
    pub fn to_args(self) -> String {
        match self {
            Self::Mutex => "mutex 0".to_owned(),
            Self::RwLock(write_every) => format!("rwlock {write_every}"),
            Self::Semaphore(permits) => format!("semaphore {permits}"),
            Self::Cache(load_ms) => format!("cache {load_ms}"),
        }
    }
}

pub struct Library {
    pub name: &'static str,
    /// `None` if this program is the worker.
    pub peer: Option<Peer>,
    pub settings: &'static str,
}

impl Library {
    pub fn is_ours(&self) -> bool {
        [OURS, OURS_WITH_TURNS].contains(&self.name)
    }

    pub fn is_java(&self) -> bool {
        self.peer == Some(Peer::Redisson)
    }
}

pub const OURS: &str = "leasehold";
pub const OURS_WITH_TURNS: &str = "local-turns";

#[rustfmt::skip]
pub static LIBRARIES: &[Library] = &[
    Library { name: OURS, peer: None, settings: "defaults" },
    Library { name: OURS_WITH_TURNS, peer: None, settings: "leasehold with `local_turns(8)`" },
    Library { name: "recipe-default", peer: None, settings: "`SET NX PX` and a delete script on one connection, 100 ms poll; as a cache: `GET` and decode, or else lock, check again and load, or else retry" },
    Library { name: "recipe-tuned", peer: None, settings: "the same with a 1 ms poll" },
    Library { name: "distkit-default", peer: Some(Peer::Rust), settings: "`lock`, 50 ms poll" },
    Library { name: "distkit-tuned", peer: Some(Peer::Rust), settings: "`try_lock` first, then a 1 ms poll; `TCP_NODELAY`, no response timeout" },
    Library { name: "rslock-default", peer: Some(Peer::Rust), settings: "`acquire`, retries after 0 to 200 ms" },
    Library { name: "rslock-tuned", peer: Some(Peer::Rust), settings: "retries after 0 to 2 ms; `TCP_NODELAY`" },
    Library { name: "rueidis-default", peer: Some(Peer::Rueidis), settings: "`WithContext`, three keys a lock" },
    Library { name: "rueidis-tuned", peer: Some(Peer::Rueidis), settings: "one key a lock, `NoLoopTracking`, 5 s an attempt; a contended waiter asks again after 250 ms" },
    Library { name: "redisson-default", peer: Some(Peer::Redisson), settings: "`RLock`, `RReadWriteLock`, `RPermitExpirableSemaphore` or `RedissonRedLock`; a thread per task" },
    Library { name: "redisson-tuned", peer: Some(Peer::Redisson), settings: "asynchronous calls, a Netty thread per two cores, no replica check unless the row asks for one, renewals in batches of 1,000" },
    Library { name: "redisson-fair-default", peer: Some(Peer::Redisson), settings: "the fair lock, as `redisson-default`" },
    Library { name: "redisson-fair-tuned", peer: Some(Peer::Redisson), settings: "the fair lock, as `redisson-tuned`" },
    Library { name: "rsemaphore-tuned", peer: Some(Peer::Redisson), settings: "Redisson's `RSemaphore`, whose permits a crash loses for good, as `redisson-tuned`" },
];

/// Whether one of the choices is `name`, or its beginning up to a hyphen.
pub fn selects(choices: &[impl AsRef<str>], name: &str) -> bool {
    let mut rests = choices.iter().filter_map(|c| name.strip_prefix(c.as_ref()));
    rests.any(|rest| rest.is_empty() || rest.starts_with('-'))
}
