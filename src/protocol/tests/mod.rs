//! Seeded property tests of the scripts, and the models that the engine's tests run against.

pub(crate) mod model;
pub(crate) mod quorum_model;
#[cfg(unix)]
mod quorum_scripts;
#[cfg(unix)]
mod scripts;
pub(crate) mod seeds;
#[cfg(unix)]
mod store;
#[cfg(unix)]
mod stretch;

use super::Keyspace;

/// The keyspace of a new client.
pub(crate) fn keyspace(prefix: &str) -> Keyspace {
    Keyspace::new(prefix, uuid::Uuid::new_v4(), (1, "host", "")).unwrap()
}
