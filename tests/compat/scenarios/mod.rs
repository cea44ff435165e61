//! What two builds must be able to do together. The tests choose the builds and the deployment.

pub mod cache;
pub mod inspection;
pub mod kinds;
pub mod locks;
pub mod marks;

use crate::request::{Kind, PERMITS};

/// A whole semaphore, which excludes as the other kinds do.
pub const ALL_PERMITS: Kind = Kind::Permits(PERMITS);

/// The kinds that a quorum has.
pub const MUTEXES: [Kind; 3] = [Kind::Mutex, Kind::Multi, Kind::Owned];

/// An exclusive hold of every kind but Redisson's, which needs rights of its own.
pub const OWN_KINDS: [Kind; 5] = [
    Kind::Mutex,
    Kind::Multi,
    Kind::Owned,
    Kind::Write,
    ALL_PERMITS,
];
