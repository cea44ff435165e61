//! The rules that a history must keep.
//!
//! Tokens give the order in which the server made its grants. Each rule walks them from the highest
//! down, and compares each with the earliest event among those above it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;
use std::{fmt, io};

use super::log::{Fault, Grant, Log, Time, Write};

/// What a history that passed its check contains. Assert on it that the test did what it meant to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Grants.
    pub grants: usize,
    /// Leases that were seen to be lost before their guard was released.
    pub losses: usize,
    /// Leases that overlapped a later one because a removal took their key.
    pub excused_overlaps: usize,
    /// The longest of those overlaps. A lease without its key cannot last a TTL.
    pub longest_overlap: Duration,
    /// Writes that the resource accepted.
    pub accepted_writes: usize,
    /// Writes that the resource refused.
    pub refused_writes: usize,
    /// Faults, removals included.
    pub faults: usize,
}

/// Why a history failed its check. The message names the rule, the holders and their tokens.
#[derive(Clone)]
pub struct Violation(String);

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Violation {}

pub(super) fn check(log: io::Result<Log>) -> Result<Summary, Violation> {
    let log = log.map_err(|error| Violation(format!("cannot read the history: {error}")))?;
    if log.grants.is_empty() {
        return Err(Violation(
            "the history has no grant, so it shows nothing".into(),
        ));
    }
    let accepted: Vec<_> = log.writes.iter().filter(|write| write.accepted).collect();
    let mut excused = Vec::new();
    for name in log
        .grants
        .iter()
        .map(|grant| &grant.name)
        .collect::<BTreeSet<_>>()
    {
        let grants = log
            .grants
            .iter()
            .filter(|grant| grant.name == *name)
            .collect();
        let removals = log
            .faults
            .iter()
            .filter(|fault| fault.removes.as_ref() == Some(name));
        let writes = accepted
            .iter()
            .copied()
            .filter(|write| write.name == *name)
            .collect();
        let about = |broken| Violation(format!("lock {name:?}: {broken}"));

        let overlaps = check_grants(grants).map_err(about)?;
        excused.extend(overlaps.iter().map(|overlap| overlap.length));
        excuse(overlaps, removals.collect()).map_err(about)?;
        check_writes(writes).map_err(about)?;
    }
    Ok(Summary {
        grants: log.grants.len(),
        losses: log
            .grants
            .iter()
            .filter(|grant| grant.lost.is_some())
            .count(),
        excused_overlaps: excused.len(),
        longest_overlap: excused.into_iter().max().unwrap_or_default(),
        accepted_writes: accepted.len(),
        refused_writes: log.writes.len() - accepted.len(),
        faults: log.faults.len(),
    })
}

/// A lease that was still held after its successor had been granted.
struct Overlap<'a> {
    stale: &'a Grant,
    successor: &'a Grant,
    length: Duration,
}

fn check_grants(mut grants: Vec<&Grant>) -> Result<Vec<Overlap<'_>>, String> {
    grants.sort_by_key(|grant| Reverse(grant.token));
    let mut overlaps = Vec::new();
    let mut successor = grants[0];
    for pair in grants.windows(2) {
        let (above, grant) = (pair[0], pair[1]);
        if above.token == grant.token {
            return Err(format!("token order: {above} and {grant} share a token"));
        }
        if above.granted < successor.granted {
            successor = above;
        }
        if successor.granted < grant.asked {
            return Err(format!(
                "token order: {grant} was granted after {successor}"
            ));
        }
        if let Some(held) = grant.held.filter(|&held| held > successor.granted) {
            let length = Duration::from_nanos(held - successor.granted);
            overlaps.push(Overlap {
                stale: grant,
                successor,
                length,
            });
        }
    }
    Ok(overlaps)
}

/// A removal takes the key of one lease, between that grant and the next. Giving each overlap in
/// turn the earliest removal that fits leaves the most for those after it.
fn excuse(mut overlaps: Vec<Overlap<'_>>, mut removals: Vec<&Fault>) -> Result<(), String> {
    let end = |removal: &Fault| removal.ended.unwrap_or(Time::MAX);
    overlaps.sort_by_key(|overlap| overlap.successor.granted);
    removals.sort_by_key(|removal| end(removal));
    for Overlap {
        stale,
        successor,
        length,
    } in overlaps
    {
        let fits =
            |removal: &&Fault| stale.asked <= end(removal) && removal.began <= successor.granted;
        let Some(index) = removals.iter().position(fits) else {
            return Err(format!(
                "overlap: {stale} still held {length:?} after the grant to {successor}"
            ));
        };
        removals.remove(index);
    }
    Ok(())
}

fn check_writes(mut writes: Vec<&Write>) -> Result<(), String> {
    writes.sort_by_key(|write| Reverse(write.token));
    let mut first_above: Option<&Write> = None;
    for same_token in writes.chunk_by(|a, b| a.token == b.token) {
        if let Some(newer) = first_above
            && let Some(stale) = same_token.iter().find(|write| newer.ended < write.began)
        {
            return Err(format!(
                "stale write: one by {:?} (token {}) was accepted after one by {:?} (token {})",
                stale.who, stale.token, newer.who, newer.token
            ));
        }
        first_above = same_token
            .iter()
            .copied()
            .chain(first_above)
            .min_by_key(|write| write.ended);
    }
    Ok(())
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} (token {})", self.who, self.token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(token: u64, asked: Time, granted: Time, held: Option<Time>) -> Grant {
        Grant {
            who: "a".into(),
            name: "job".into(),
            token,
            asked,
            granted,
            held,
            lost: None,
        }
    }

    fn verdict(grants: Vec<Grant>) -> Result<Summary, Violation> {
        check(Ok(Log {
            grants,
            writes: Vec::new(),
            faults: Vec::new(),
        }))
    }

    #[test]
    fn a_token_granted_twice_is_a_violation() {
        let twice = verdict(vec![grant(7, 0, 1, Some(2)), grant(7, 0, 3, Some(4))]);
        assert!(twice.unwrap_err().to_string().contains("share a token"));
    }

    #[test]
    fn a_grant_that_is_seen_late_is_fine_unless_it_still_calls_itself_held() {
        let successor = grant(2, 1, 5, Some(6));
        verdict(vec![grant(1, 0, 9, None), successor.clone()]).unwrap();
        let late = verdict(vec![grant(1, 0, 9, Some(10)), successor]);
        assert!(late.unwrap_err().to_string().contains("overlap"));
    }

    #[test]
    fn an_overlap_is_found_past_a_grant_that_was_seen_late() {
        let grants = vec![
            grant(1, 0, 1, Some(6)),
            grant(2, 0, 9, None),
            grant(3, 0, 5, Some(7)),
        ];
        assert!(
            verdict(grants)
                .unwrap_err()
                .to_string()
                .contains("(token 3)")
        );
    }
}
