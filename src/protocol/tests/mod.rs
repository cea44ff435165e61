//! Tests of the scripts: seeded ones against models of what they should do, and single [`cases`].

mod cases;
#[cfg(unix)]
mod model;
#[cfg(unix)]
mod quorum_model;
#[cfg(unix)]
mod quorum_scripts;
#[cfg(unix)]
mod scripts;
pub(crate) mod seeds;
#[cfg(unix)]
mod store;
#[cfg(unix)]
mod stretch;
pub(crate) mod wire;

use super::{Key, Keyspace};

/// The keyspace of a new client.
pub(crate) fn keyspace(prefix: &str) -> Keyspace {
    Keyspace::new(prefix, uuid::Uuid::new_v4(), (1, "host", "")).unwrap()
}

/// The key that plays a `role` for this one, with no prefix.
pub(crate) fn helper_key(role: &'static str, key: &Key) -> String {
    keyspace("").helper(role, key).to_string()
}

/// The fencing counter of a whole server, with no prefix.
pub(crate) fn counter_key() -> String {
    keyspace("").counter(None)
}
