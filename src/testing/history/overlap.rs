//! The rule that each grant fits beside the leases before it.
//!
//! 1. Tokens give the order in which the server made its grants. So a grant was made before any
//!    grant with a higher token was seen.
//! 2. An earlier lease that calls itself held after that moment should have been on the server when
//!    the grant was made.

use std::time::Duration;

use super::log::{FaultKind, FaultRecord, GrantMode, GrantRecord, Nanos};

/// A grant, and a time before which the server made it.
pub(super) type GrantWithTime<'a> = (&'a GrantRecord, Nanos);

/// An overlap that a fault explains.
pub(super) struct ExcusedOverlap {
    /// Only after a removal. Nothing bounds an overlap between two primaries.
    pub(super) length: Option<Duration>,
}

/// Takes one name's grants in the order of their tokens.
pub(super) fn check(
    grants: &[GrantWithTime],
    faults: &[FaultRecord],
) -> Result<Vec<ExcusedOverlap>, String> {
    let applies = |fault: &&FaultRecord| match &fault.kind {
        FaultKind::Other => false,
        FaultKind::Removal(name) => *name == grants[0].0.name,
        FaultKind::Split => true,
    };
    let mut faults: Vec<_> = faults.iter().filter(applies).collect();
    // Spending a removal only if no split will do, and then the earliest, leaves the most for later.
    faults.sort_by_key(|fault| (fault.kind != FaultKind::Split, end(fault)));

    let (mut holders, mut excused) = (Vec::<&GrantRecord>::new(), Vec::new());
    for (place, &(grant, made)) in grants.iter().enumerate() {
        if let Some(&(previous, _)) = grants[..place].last() {
            check_downgrade((grant, made), previous, &faults)?;
        }
        holders.retain(|holder| holder.held > Some(made));
        holders.sort_by_key(|holder| holder.held);
        // Of those that have to go before the grant fits, the one that goes last.
        while let Some(stale) = (0..holders.len()).rfind(|&from| !fits(grant, &holders[from..])) {
            let length = Duration::from_nanos(holders[stale].held.unwrap_or(made) - made);
            let explains = |fault: &&FaultRecord| {
                fault.began <= made && holders.iter().any(|holder| holder.asked <= end(fault))
            };
            let Some(index) = faults.iter().position(explains) else {
                let stale = holders[stale..].iter().map(ToString::to_string);
                let stale = stale.collect::<Vec<_>>().join(" and ");
                return Err(format!(
                    "overlap: {stale} still held {length:?} after the grant to {grant}"
                ));
            };
            holders.retain(|holder| holder.asked > end(faults[index]));
            let is_removal = faults[index].kind != FaultKind::Split;
            if is_removal {
                faults.remove(index);
            }
            excused.push(ExcusedOverlap {
                length: is_removal.then_some(length),
            });
        }
        if !fits(grant, &[]) {
            return Err(format!("overlap: {grant} has more permits than there are"));
        }
        holders.push(grant);
    }
    Ok(excused)
}

fn fits(grant: &GrantRecord, beside: &[&GrantRecord]) -> bool {
    let mut modes = beside.iter().map(|holder| holder.mode);
    match grant.mode {
        GrantMode::Exclusive => beside.is_empty(),
        GrantMode::Read { .. } => modes.all(|mode| matches!(mode, GrantMode::Read { .. })),
        GrantMode::Permits { count, limit } => {
            let take = |left: u32, mode| match mode {
                GrantMode::Permits { count, .. } => left.checked_sub(count),
                _ => None,
            };
            modes.try_fold(limit, take) >= Some(count)
        }
    }
}

/// A removal is no excuse: a downgrade that finds its write grant gone must fail.
fn check_downgrade(
    (grant, made): GrantWithTime,
    previous: &GrantRecord,
    faults: &[&FaultRecord],
) -> Result<(), String> {
    let explains = |fault: &&FaultRecord| {
        fault.kind == FaultKind::Split && fault.began <= made && previous.asked <= end(fault)
    };
    match grant.mode {
        GrantMode::Read {
            after: Some(writer),
        } if previous.token > writer && !faults.iter().any(explains) => Err(format!(
            "gap: {previous} got in during the downgrade to {grant}"
        )),
        _ => Ok(()),
    }
}

fn end(fault: &FaultRecord) -> Nanos {
    fault.ended.unwrap_or(Nanos::MAX)
}
