//! Which fault strikes which loader, and where.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::settings::Settings;

/// How many more batches a loader tries to commit after its fault.
pub const LATE_BATCHES: usize = 2;
/// More than a round can use up, so that the file lasts for the whole schedule.
pub const BATCHES_PER_ROUND: usize = LATE_BATCHES + 3;
/// A little over the time that a raise gives an open transaction to finish.
const LONGEST_LAG_MS: u64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Freeze,
    /// The loader's link to Redis goes silent.
    Cut,
    /// Redis loses the key.
    Revoke,
    /// The same, but the loader goes on while its successor raises the fence.
    Race,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Step {
    BeforeRaise,
    InRaise,
    BeforeBegin,
    AfterCheck,
    /// Inside `COPY`, or between two inserts.
    InRows,
    AfterRows,
    AfterSave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Style {
    /// Uses `Fence`.
    Careful,
    /// Calls the SQL functions, and never looks at its lease.
    Careless,
}

const FAULTS: [Fault; 5] = {
    use Fault::*;
    [Kill, Freeze, Cut, Revoke, Race]
};
const STEPS: [Step; 7] = {
    use Step::*;
    [
        BeforeRaise,
        InRaise,
        BeforeBegin,
        AfterCheck,
        InRows,
        AfterRows,
        AfterSave,
    ]
};
const STYLES: [Style; 2] = [Style::Careful, Style::Careless];

impl Step {
    /// Whether a loader commits a batch on its way here.
    pub fn follows_a_commit(self) -> bool {
        self >= Self::BeforeBegin
    }

    pub fn is_in_a_batch(self) -> bool {
        self >= Self::AfterCheck
    }
}

impl Fault {
    fn steps(self) -> Vec<Step> {
        let fits = |step: &Step| self != Self::Race || step.follows_a_commit();
        STEPS.into_iter().filter(fits).collect()
    }
}

/// One loader's life.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub fault: Fault,
    pub style: Style,
    pub step: Step,
    /// The fault strikes in a batch that starts at this row or later.
    pub row: usize,
    /// In a race, how long after its successor's grant the loader goes on.
    pub lag: Duration,
}

/// What every run has: for both styles, a freeze at every step, and each other fault at some step.
pub fn required() -> Vec<(Fault, Style, Option<Step>)> {
    let kinds = |fault| {
        let steps = match fault {
            Fault::Freeze => STEPS.map(Some).to_vec(),
            _ => vec![None],
        };
        (steps.into_iter()).flat_map(move |step| STYLES.map(|style| (fault, style, step)))
    };
    FAULTS.into_iter().flat_map(kinds).collect()
}

pub fn draw(settings: &Settings) -> Vec<Round> {
    let mut random = Rng::with_seed(settings.seed);
    let mut kinds = required();
    while kinds.len() < settings.faults {
        let mut deck = every_kind();
        random.shuffle(&mut deck);
        kinds.extend(deck);
    }
    kinds.truncate(settings.faults);
    random.shuffle(&mut kinds);

    let round = |(index, (fault, style, step)): (usize, (Fault, Style, Option<Step>))| {
        let batch = index * BATCHES_PER_ROUND + random.usize(..BATCHES_PER_ROUND);
        Round {
            fault,
            style,
            step: step.or_else(|| random.choice(fault.steps())).unwrap(),
            row: batch * settings.batch_rows(),
            lag: Duration::from_millis(random.u64(..=LONGEST_LAG_MS)),
        }
    };
    kinds.into_iter().enumerate().map(round).collect()
}

fn every_kind() -> Vec<(Fault, Style, Option<Step>)> {
    let kinds = |fault: Fault| {
        let steps = fault.steps().into_iter();
        steps.flat_map(move |step| STYLES.map(|style| (fault, style, Some(step))))
    };
    FAULTS.into_iter().flat_map(kinds).collect()
}
