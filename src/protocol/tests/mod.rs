//! Seeded property tests of the scripts, and the model that the engine's tests run against.

pub(crate) mod model;
#[cfg(unix)]
mod scripts;
pub(crate) mod seeds;
#[cfg(unix)]
mod store;

use super::Keyspace;

/// The keyspace of a new client.
pub(crate) fn keyspace(prefix: &str) -> Keyspace {
    Keyspace::new(prefix, uuid::Uuid::new_v4(), (1, "host", "")).unwrap()
}
