//! The releases that the working tree must be able to run beside.

/// Their full commit ids, one a line.
#[rustfmt::skip]
pub const RELEASES: &[&str] = &[
    "b7c976906675990298e9ba4216d47d0d6806ca47", // 0.1.0
];
