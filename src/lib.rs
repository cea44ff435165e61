//! Locks on Redis that stay held while the work runs.

#![forbid(unsafe_code)]
