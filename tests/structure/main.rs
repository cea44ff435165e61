//! Checks the shape of the source: what imports what, and what things are called.
//!
//! Test-only code and doc comments are left out. Names are resolved from the syntax alone, so a
//! method call imports nothing.

mod circles;
mod layers;
mod names;
mod parse;
mod resolve;
mod samples;

use parse::Crate;

const LIBRARY: &str = "src/lib.rs";
const BINARY: &str = "src/bin/leasehold/main.rs";
const BENCHMARKS: [&str; 2] = ["benches/locks/main.rs", "benches/load/main.rs"];

fn read(root: &str) -> Crate {
    let package = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    Crate::parse(root, &|file| {
        std::fs::read_to_string(package.join(file)).ok()
    })
}

#[track_caller]
fn assert_none(violations: Vec<String>) {
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

#[test]
fn the_library_has_no_import_circle() {
    assert_none(circles::check(&read(LIBRARY)));
}

#[test]
fn the_binary_has_no_import_circle() {
    assert_none(circles::check(&read(BINARY)));
}

#[test]
fn the_benchmarks_have_no_import_circle() {
    for root in BENCHMARKS {
        assert_none(circles::check(&read(root)));
    }
}

#[test]
fn the_engine_has_no_io_task_clock_or_unseeded_randomness() {
    assert_none(layers::check_pure(&read(LIBRARY), "engine"));
}

#[test]
fn the_protocol_has_no_io_task_clock_or_unseeded_randomness() {
    assert_none(layers::check_pure(&read(LIBRARY), "protocol"));
}

#[test]
fn the_network_layer_knows_no_lock_kind_and_no_phase_of_a_claim() {
    assert_none(layers::check_net(&read(LIBRARY)));
}

#[test]
fn no_two_types_of_the_library_and_the_binary_share_a_name() {
    assert_none(names::check(&[read(LIBRARY), read(BINARY)]));
}

#[test]
fn no_two_types_of_a_benchmark_share_a_name() {
    for root in BENCHMARKS {
        assert_none(names::check(&[read(root)]));
    }
}
