//! Seeded property tests of the scripts, and the model that the watchdog's tests run against.

pub(crate) mod model;
#[cfg(unix)]
mod scripts;
pub(crate) mod seeds;
#[cfg(unix)]
mod store;
