//! A lock's holders and waiters, as `look.lua` reports them.

use std::time::Duration;

use redis::Value;

/// An owner, its token or ticket, and the ms that it has left.
type StatusRow = (String, u64, i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RawStatus {
    pub(crate) kind: String,
    /// The server's Unix time.
    pub(crate) now: Duration,
    /// How many there are, and some of them, the oldest first.
    pub(crate) holders: (usize, Vec<StatusRow>),
    pub(crate) waiters: (usize, Vec<StatusRow>),
}

impl RawStatus {
    /// The most holders, and the most waiters, that a status names.
    pub(crate) const MAX_ROWS: usize = 100;

    pub(super) fn read(value: &Value) -> Option<Self> {
        let (kind, now, holding, holders, waiting, waiters) =
            redis::from_redis_value_ref::<(_, _, _, Vec<Value>, _, Vec<Value>)>(value).ok()?;
        let rows = |rows: Vec<Value>| {
            let rows = rows.into_iter().map(|it| redis::from_redis_value(it).ok());
            let mut rows = rows.collect::<Option<Vec<StatusRow>>>()?;
            rows.sort_by_key(|&(_, drawn, _)| drawn);
            Some(rows)
        };
        Some(Self {
            kind,
            now: Duration::from_millis(now),
            holders: (holding, rows(holders)?),
            waiters: (waiting, rows(waiters)?),
        })
    }
}
