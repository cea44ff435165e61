//! Locks on Redis that stay held while the work runs.

#![forbid(unsafe_code)]

#[cfg(all(feature = "testing", unix))]
pub mod testing;
