//! Seeded property tests of the scripts, and the model that the watchdog's tests run against.

pub(crate) mod model;
pub(crate) mod seeds;
