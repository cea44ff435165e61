//! Runs the simulation on many seeds, and adds up what the runs have covered.

use fastrand::Rng;

use super::coverage::{Coverage, Fault, Path};
use super::deployment::Deployment;
use super::quorum::Quorum;
use super::sim::{Scenario, Sim};
use super::single::Single;
use crate::protocol::tests::seeds::for_each_seed;

/// Runs the seeds, which between them must have each of the `faults` and take each of the `paths`.
pub(super) fn run<D: Deployment>(scenario: Scenario, seeds: u64, faults: &[Fault], paths: &[Path]) {
    let mut total = Coverage::default();
    for_each_seed(seeds, |rng| total.add(&run_one::<D>(rng, scenario)));
    println!("{total}");
    // A seed that is repeated alone need not take them all.
    if total.runs >= seeds {
        total.assert_reached(faults, paths);
    }
}

fn run_one<D: Deployment>(rng: Rng, scenario: Scenario) -> Coverage {
    let mut sim = Sim::<D>::new(rng, scenario);
    sim.run();
    std::mem::take(&mut sim.coverage)
}

#[test]
fn the_same_seed_gives_the_same_run() {
    fn compare<D: Deployment>(rng: Rng) {
        let [first, second] = [rng.clone(), rng].map(|rng| {
            let mut sim = Sim::<D>::new(rng, Scenario::Chaos);
            sim.run();
            let stores = Vec::from_iter(sim.deployment.servers().map(|it| it.store.clone()));
            (sim.now, sim.rng.get_seed(), sim.coverage.clone(), stores)
        });
        assert_eq!(first, second);
    }
    for_each_seed(10, compare::<Single>);
    for_each_seed(3, compare::<Quorum>);
}

/// The seed also picks the deployment and the scenario, so it is all that a replay needs.
#[test]
#[ignore = "takes many minutes; scripts/simulate runs it"]
fn no_promise_is_broken_in_a_long_run() {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let wanted = setting("SIMULATE_FAULTS").unwrap_or(1_000_000);
    let replayed = setting("SIMULATE_SEED");
    let mut total = Coverage::default();
    for seed in replayed.or(setting("SIMULATE_FROM")).unwrap_or(0).. {
        scopeguard::defer_on_unwind!(eprintln!(
            "to repeat this failure, run scripts/simulate --seed {seed}"
        ));
        let rng = Rng::with_seed(seed);
        total.add(&match seed % 20 {
            0 => run_one::<Single>(rng, Scenario::Healthy),
            1 => run_one::<Single>(rng, Scenario::ShortOutages),
            2 if seed % 80 == 2 => run_one::<Quorum>(rng, Scenario::Healthy),
            2 => run_one::<Quorum>(rng, Scenario::MinorityDown),
            3..8 => run_one::<Quorum>(rng, Scenario::Chaos),
            _ => run_one::<Single>(rng, Scenario::Chaos),
        });
        if replayed.is_some() || total.faults() >= wanted {
            break;
        }
        if total.runs % 500 == 0 {
            println!("{} faults by seed {seed}", total.faults());
        }
    }
    println!("{total}");
    if replayed.is_none() {
        total.assert_reached(Fault::ALL, Path::ALL);
    }
}
