//! What to run, and for how long. `scripts/chaos` turns its flags into the variables read here.

use std::env;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Mutex,
    RwLock,
    Semaphore,
    Multi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    Single,
    Sentinel,
    Cluster,
    Quorum,
}

/// A kind of round that is too important to leave to chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Drill {
    Flood,
    Crowd,
    Throttle,
    Silence,
    Delay,
    /// A stranger has the address of a sentinel, or of a cluster's replica.
    Peer,
    /// A stranger has the address of the primary.
    Primary,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Scenario {
    pub lock: Kind,
    pub layout: Layout,
    pub min_replicas: u32,
}

/// Each run goes on until it has reached all of `duration`, `faults` and `grants`.
pub struct Settings {
    pub scenarios: Vec<Scenario>,
    pub seed: u64,
    pub duration: Duration,
    pub faults: u64,
    pub grants: u64,
    pub work: Duration,
    pub crowd: usize,
    /// In place of all other rounds.
    pub only: Option<Drill>,
    pub svg: Option<PathBuf>,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        let seed = number("CHAOS_SEED")?.unwrap_or_else(|| fastrand::u64(..1_000_000));
        let scenarios = Scenario::from_env()?.map_or_else(|| Scenario::all(seed), |one| vec![one]);
        // Runs side by side share one core, and a last failover must fit into their minute.
        let (seconds, work_ms) = if scenarios.len() == 1 {
            (60, 10)
        } else {
            (45, 150)
        };
        let (faults, grants) = (number("CHAOS_FAULTS")?, number("CHAOS_GRANTS")?);
        let seconds = if faults.or(grants).is_some() {
            0
        } else {
            seconds
        };
        let svg = env::var_os("CHAOS_SVG").map(PathBuf::from);
        ensure!(
            svg.is_none() || scenarios.len() == 1,
            "a timeline shows one run: pick a lock or a deployment"
        );
        let only = choice("CHAOS_ONLY")?;
        for scenario in &scenarios {
            ensure!(
                only.is_none_or(|drill| scenario.layout.drills().contains(&drill)),
                "{scenario}: a flood needs a cache, and a reused address needs Sentinel or Cluster"
            );
        }
        Ok(Self {
            scenarios,
            seed,
            duration: Duration::from_secs(number("CHAOS_SECONDS")?.unwrap_or(seconds)),
            faults: faults.unwrap_or(0),
            grants: grants.unwrap_or(0),
            work: Duration::from_millis(number("CHAOS_WORK_MS")?.unwrap_or(work_ms)),
            crowd: number("CHAOS_CROWD")?.unwrap_or(1500),
            only,
            svg,
        })
    }
}

/// As the flags that give one run these settings.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, work) = (self.duration.as_secs(), self.work.as_millis());
        write!(f, "--seed {} --seconds {seconds} ", self.seed)?;
        write!(
            f,
            "--faults {} --grants {} --work-ms {work} --crowd {}",
            self.faults, self.grants, self.crowd
        )?;
        match self.only {
            Some(drill) => f.write_str(&format!(" --only {drill:?}").to_lowercase()),
            None => Ok(()),
        }
    }
}

impl Scenario {
    /// Every kind of lock and every deployment. The seed says which one has `min_replicas`.
    fn all(seed: u64) -> Vec<Self> {
        let odd = (seed % 2) as u32;
        let all = [
            (Kind::Mutex, Layout::Single, 0),
            (Kind::RwLock, Layout::Single, 0),
            (Kind::Semaphore, Layout::Single, 0),
            (Kind::Mutex, Layout::Sentinel, odd),
            (Kind::Multi, Layout::Cluster, 1 - odd),
            (Kind::Mutex, Layout::Quorum, 0),
        ];
        all.map(|(lock, layout, min_replicas)| Self {
            lock,
            layout,
            min_replicas,
        })
        .into()
    }

    /// Those that even the shortest run has. Loads take turns, so each run owes only one kind.
    pub fn owed_drills(self) -> Vec<Drill> {
        let has_crowd =
            self.layout == Layout::Quorum || matches!(self.lock, Kind::RwLock | Kind::Semaphore);
        let spared = if has_crowd {
            Drill::Flood
        } else {
            Drill::Crowd
        };
        let drills = self.layout.drills().iter().copied();
        drills.filter(|&drill| drill != spared).collect()
    }

    fn from_env() -> Result<Option<Self>> {
        let (lock, layout) = (choice("CHAOS_LOCK")?, choice("CHAOS_DEPLOYMENT")?);
        let min_replicas = number("CHAOS_MIN_REPLICAS")?;
        if (lock, layout, min_replicas) == (None, None, None) {
            return Ok(None);
        }
        let one = Self {
            lock: lock.unwrap_or(Kind::Mutex),
            layout: layout.unwrap_or(Layout::Single),
            min_replicas: min_replicas.unwrap_or(0),
        };
        let replicas = u32::from(one.layout.has_replicas());
        ensure!(
            one.min_replicas <= replicas,
            "{one}: each primary has {replicas} replicas"
        );
        ensure!(
            one.layout != Layout::Quorum || matches!(one.lock, Kind::Mutex | Kind::Multi),
            "{one}: a quorum has only mutexes and multi-locks"
        );
        Ok(Some(one))
    }
}

impl Layout {
    pub fn has_replicas(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }

    pub fn drills(self) -> &'static [Drill] {
        use Drill::*;
        match self {
            Self::Single => &[Flood, Crowd, Throttle, Silence, Delay],
            Self::Sentinel | Self::Cluster => {
                &[Flood, Crowd, Throttle, Silence, Delay, Peer, Primary]
            }
            Self::Quorum => &[Crowd, Throttle, Silence, Delay],
        }
    }
}

/// As the flags that select it.
impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = format!("--lock {:?} --deployment {:?}", self.lock, self.layout);
        f.write_str(&flags.to_lowercase())?;
        match self.min_replicas {
            0 => Ok(()),
            count => write!(f, " --min-replicas {count}"),
        }
    }
}

fn number<T: FromStr<Err = std::num::ParseIntError>>(name: &str) -> Result<Option<T>> {
    let parsed = env::var(name).ok().map(|text| text.parse()).transpose();
    parsed.with_context(|| format!("{name} must be a whole number"))
}

fn choice<T: for<'a> Deserialize<'a>>(name: &'static str) -> Result<Option<T>> {
    let parse = |text: String| T::deserialize(StrDeserializer::<Error>::new(&text));
    env::var(name).ok().map(parse).transpose().context(name)
}
