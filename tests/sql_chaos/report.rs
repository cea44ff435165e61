//! What a run did, and whether that is good enough.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::csv::Difference;
use crate::outcome::{Ending, Outcome};
use crate::schedule::{self, Fault, Round, Style};

#[derive(Default)]
pub struct Report {
    /// The faults that struck at their step. A loader that was killed has no outcome.
    pub hits: Vec<(Round, Option<Outcome>)>,
    pub difference: Difference,
    pub took: Duration,
}

impl Report {
    pub fn check(&self) -> Result<()> {
        let difference = &self.difference;
        ensure!(
            *difference == Difference::default(),
            "the table differs from the file: {difference:?}"
        );
        for (round, outcome) in self.outcomes() {
            ensure!(is_expected(round, outcome), "{round:?} gave {outcome:?}");
        }
        for kind @ (fault, style, step) in schedule::required() {
            let is_hit = self.hits.iter().any(|(it, _)| {
                (it.fault, it.style) == (fault, style) && step.is_none_or(|step| step == it.step)
            });
            ensure!(is_hit, "the run never had {kind:?}");
        }
        Ok(())
    }

    fn outcomes(&self) -> impl Iterator<Item = (Round, Outcome)> {
        (self.hits.iter()).filter_map(|&(round, outcome)| Some((round, outcome?)))
    }
}

fn is_expected(round: Round, outcome: Outcome) -> bool {
    // It may commit before the raise does, so only the table can tell.
    if round.fault == Fault::Race {
        return true;
    }
    let is_stopped = match round.style {
        Style::Careful => outcome.ending != Ending::Finished,
        Style::Careless if round.step.is_in_a_batch() => outcome.ending == Ending::Evicted,
        Style::Careless => outcome.ending == Ending::Refused,
    };
    let has_expired = round.fault == Fault::Revoke || !outcome.is_held;
    is_stopped && has_expired && outcome.late_batches == 0
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounds = || self.hits.iter().map(|it| it.0);
        writeln!(f, "{} faults in {:.1?}", self.hits.len(), self.took)?;
        writeln!(f, "  faults: {}", count(rounds().map(|it| it.fault)))?;
        writeln!(f, "  steps: {}", count(rounds().map(|it| it.step)))?;
        for style in [Style::Careful, Style::Careless] {
            let outcomes = self.outcomes().filter(|it| it.0.style == style);
            let endings = count(outcomes.map(|it| it.1.ending));
            writeln!(f, "  {style:?} loaders: {endings}")?;
        }
        let late: usize = self.outcomes().map(|it| it.1.late_batches).sum();
        writeln!(f, "  batches committed after a fault: {late}")?;
        write!(f, "  table and file: {:?}", self.difference)
    }
}

fn count<T: Ord + Debug>(items: impl Iterator<Item = T>) -> String {
    let mut counts = BTreeMap::<T, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(item, n)| format!("{item:?} {n}"))).join(", ")
}
