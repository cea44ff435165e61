//! The searches. `scripts/search` also runs those that take too long for every change.
//!
//! A failure lists its choices. To make only those, put them in a file, one to a line, and run the
//! same test with `LEASEHOLD_REPLAY` set to its path.

use std::collections::HashSet;
use std::time::Duration;

use super::bounds::{Bounds, Delay};
use super::explore::{Search, replay};
use super::world::World;

fn search(bounds: Bounds) {
    let mut world = World::new(bounds);
    if let Some(path) = std::env::var_os("LEASEHOLD_REPLAY") {
        replay(&mut world, std::fs::read_to_string(path).unwrap().lines()).unwrap();
        return;
    }
    let search = Search::run(&mut world, true).unwrap();
    search.coverage.assert_complete(&bounds);
    let (states, transitions) = (search.states.len(), search.transitions);
    let (engines, stores) = (world.clients.len(), world.servers.len());
    println!(
        "{states} states ({engines} of an engine, {stores} of a store), {transitions} transitions"
    );
}

/// Compares the states of an engine and of a store that are reached, and those in which the last
/// instants begin.
fn assert_skipping_loses_nothing(bounds: Bounds) {
    let mut world = World::new(bounds);
    let [reduced, full] = [true, false].map(|reduces| {
        let states = Search::run(&mut world, reduces).unwrap().states;
        let late: HashSet<_> = states
            .iter()
            .filter(|it| it.now >= bounds.instants)
            .copied()
            .collect();
        (states.len(), late, world.clients.len(), world.servers.len())
    });
    assert!(reduced.0 < full.0 && !reduced.1.is_empty());
    assert!(reduced.1 == full.1);
    assert_eq!((reduced.2, reduced.3), (full.2, full.3));
}

const SKEW: Duration = Duration::from_secs(30);

#[test]
fn a_quorum_with_a_restart() {
    search(Bounds {
        restart: true,
        ..Bounds::QUORUM
    });
}

#[test]
fn a_quorum_with_a_clock_ahead() {
    search(Bounds {
        skew: SKEW,
        ..Bounds::QUORUM
    });
}

#[test]
fn a_queue_with_a_cancellation_and_a_loss() {
    search(Bounds {
        cancellation: true,
        loss: true,
        ..Bounds::QUEUE
    });
}

#[test]
fn a_queue_with_an_expiry() {
    search(Bounds {
        instants: 4,
        delay: Delay::CutOff,
        ..Bounds::QUEUE
    });
}

#[test]
fn skipping_orders_loses_nothing() {
    assert_skipping_loses_nothing(Bounds {
        clients: 1,
        restart: true,
        loss: true,
        ..Bounds::QUORUM
    });
    assert_skipping_loses_nothing(Bounds {
        clients: 2,
        cancellation: true,
        loss: true,
        delay: Delay::CutOff,
        ..Bounds::QUEUE
    });
}

#[test]
fn a_list_of_choices_replays() {
    let choices = "
        client 0 calls lock
        client 0, server 0: runs Acquire { wait: true }
        client 0, server 0: hears Granted { token: 1800000000000000 }
        a second passes, with client 0 behind
        a second passes";
    for (more, is_held) in [(None, true), (Some("a second passes"), false)] {
        let mut world = World::new(Bounds {
            delay: Delay::CutOff,
            ..Bounds::QUEUE
        });

        let state = replay(&mut world, choices.lines().chain(more)).unwrap();

        assert_eq!(world.held(&state, 0).is_some(), is_held);
    }
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_a_restart_and_a_loss() {
    search(Bounds {
        restart: true,
        loss: true,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_a_restart_and_renewals() {
    search(Bounds {
        instants: 2,
        restart: true,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_a_loss_and_renewals() {
    search(Bounds {
        instants: 2,
        loss: true,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_a_restart_and_a_delay() {
    search(Bounds {
        restart: true,
        delay: Delay::Any,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_a_stray() {
    search(Bounds {
        loss: true,
        stray: true,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_a_cancellation() {
    search(Bounds {
        instants: 2,
        cancellation: true,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_with_bursts_of_replies() {
    search(Bounds {
        bursts: true,
        ..Bounds::QUORUM
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_queue_with_a_cancellation_a_loss_and_an_expiry() {
    search(Bounds {
        instants: 4,
        cancellation: true,
        loss: true,
        delay: Delay::CutOff,
        ..Bounds::QUEUE
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_queue_of_two_with_any_delay_and_a_stray() {
    search(Bounds {
        clients: 2,
        instants: 4,
        cancellation: true,
        loss: true,
        stray: true,
        delay: Delay::Any,
        ..Bounds::QUEUE
    });
}

#[test]
#[ignore = "scripts/search runs it"]
fn full_quorum_loses_nothing_by_skipping_orders() {
    assert_skipping_loses_nothing(Bounds {
        restart: true,
        ..Bounds::QUORUM
    });
}
