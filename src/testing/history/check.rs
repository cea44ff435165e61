//! The rules that a history must keep.
//!
//! Tokens give the order in which the server made its grants. The rules for tokens and writes
//! walk them from the highest down, and compare each with the earliest event among those above it.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;
use std::{fmt, io};

use super::log::{GrantMode, GrantRecord, Log, WriteRecord};
use super::overlap::{self, GrantWithTime};

/// What a history that passed its check contains. Assert on it that the test did what it meant to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Grants. A multi-lock has one for each name.
    pub grants: usize,
    /// Those of them that were read guards or permits.
    pub shared_grants: usize,
    /// Leases that were seen to be lost before their guard was released.
    pub losses: usize,
    /// Overlaps that a removal or a split explains.
    pub excused_overlaps: usize,
    /// The longest overlap after a removal. A lease without its key cannot last a TTL.
    pub longest_overlap: Duration,
    /// Writes that the resource accepted.
    pub accepted_writes: usize,
    /// Writes that the resource refused.
    pub refused_writes: usize,
    /// Faults, removals and splits included.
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
    let all = || log.grants.iter();
    for name in BTreeSet::from_iter(all().map(|grant| &grant.name)) {
        let grants = all().filter(|grant| grant.name == *name).collect();
        let mut writes = accepted.clone();
        writes.retain(|write| write.fenced && write.name == *name);
        let about = |broken| Violation(format!("lock {name:?}: {broken}"));

        let grants = check_tokens(grants).map_err(about)?;
        excused.extend(overlap::check(&grants, &log.faults).map_err(about)?);
        check_writes(writes).map_err(about)?;
    }
    let lengths = excused.iter().filter_map(|overlap| overlap.length);
    Ok(Summary {
        grants: log.grants.len(),
        shared_grants: all()
            .filter(|grant| grant.mode != GrantMode::Exclusive)
            .count(),
        losses: all().filter(|grant| grant.lost.is_some()).count(),
        excused_overlaps: excused.len(),
        longest_overlap: lengths.max().unwrap_or_default(),
        accepted_writes: accepted.len(),
        refused_writes: log.writes.len() - accepted.len(),
        faults: log.faults.len(),
    })
}

/// Gives the grants from the lowest token up.
fn check_tokens(mut grants: Vec<&GrantRecord>) -> Result<Vec<GrantWithTime<'_>>, String> {
    grants.sort_by_key(|grant| Reverse(grant.token));
    let mut successor = grants[0];
    let mut timed = vec![(successor, successor.granted)];
    for pair in grants.windows(2) {
        let (above, grant) = (pair[0], pair[1]);
        if above.token == grant.token {
            return Err(format!("token order: {above} and {grant} share a token"));
        }
        if successor.granted < grant.asked {
            return Err(format!(
                "token order: {grant} was granted after {successor}"
            ));
        }
        if grant.granted < successor.granted {
            successor = grant;
        }
        timed.push((grant, successor.granted));
    }
    timed.reverse();
    Ok(timed)
}

fn check_writes(mut writes: Vec<&WriteRecord>) -> Result<(), String> {
    writes.sort_by_key(|write| Reverse(write.token));
    let mut first_above: Option<&WriteRecord> = None;
    for same_token in writes.chunk_by(|a, b| a.token == b.token) {
        if let Some(newer) = first_above
            && let Some(stale) = same_token.iter().find(|write| newer.ended < write.began)
        {
            return Err(format!(
                "stale write: one by {:?} (token {}) was accepted after one by {:?} (token {})",
                stale.who, stale.token, newer.who, newer.token
            ));
        }
        let candidates = same_token.iter().copied().chain(first_above);
        first_above = candidates.min_by_key(|write| write.ended);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::log::Nanos;
    use super::*;

    fn grant(token: u64, asked: Nanos, granted: Nanos, held: Option<Nanos>) -> GrantRecord {
        GrantRecord {
            who: "a".into(),
            name: "job".into(),
            token,
            mode: GrantMode::Exclusive,
            asked,
            granted,
            held,
            lost: None,
        }
    }

    fn verdict(grants: Vec<GrantRecord>) -> Result<Summary, Violation> {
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
                .contains("(token 1) still held 1ns")
        );
    }

    #[test]
    fn a_grant_in_the_middle_of_a_downgrade_is_a_violation() {
        let mode = GrantMode::Read { after: Some(1) };
        let (writer, reader) = (
            grant(1, 0, 1, Some(2)),
            GrantRecord {
                mode,
                ..grant(3, 3, 7, Some(8))
            },
        );
        verdict(vec![writer.clone(), reader.clone()]).unwrap();
        let gap = verdict(vec![writer, grant(2, 0, 4, Some(5)), reader]);
        assert!(gap.unwrap_err().to_string().contains("gap"));
    }

    #[test]
    fn one_grant_of_more_permits_than_there_are_is_a_violation() {
        let mode = GrantMode::Permits { count: 3, limit: 2 };
        let greedy = verdict(vec![GrantRecord {
            mode,
            ..grant(1, 0, 1, Some(2))
        }]);
        assert!(greedy.unwrap_err().to_string().contains("more permits"));
    }
}
