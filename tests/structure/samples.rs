//! Each rule, tried on small crates that keep it and that break it.

use crate::parse::Crate;
use crate::{assert_none, circles, layers, names};

/// Files under `src/`, of which the first is the root.
fn sample(files: &[(&str, &str)]) -> Crate {
    Crate::parse(&format!("src/{}", files[0].0), &|wanted| {
        let file = files.iter().find(|it| wanted == format!("src/{}", it.0))?;
        Some(file.1.to_owned())
    })
}

#[track_caller]
fn assert_reports(violations: Vec<String>, text: &str) {
    let is_reported = violations.iter().any(|it| it.contains(text));
    assert!(is_reported, "no {text:?} in {violations:#?}");
}

/// `a` imports from `b`, which has this code.
fn circles_with(code: &str) -> Vec<String> {
    circles::check(&sample(&[
        ("lib.rs", "mod a; mod b; pub use a::A as Renamed;"),
        ("a.rs", "use crate::b::B; pub struct A(B); pub fn a() {}"),
        ("b.rs", &format!("pub struct B; {code}")),
    ]))
}

#[test]
fn every_form_of_import_closes_a_circle() {
    for code in [
        "use crate::a::A;",
        "use crate::{a::{self as other}}; fn f() { other::a() }",
        "use crate::Renamed;",
        "use crate::a::*;",
        "use super::*; fn f(_: Renamed) {}",
        "fn f(_: Vec<super::a::A>) {}",
        "fn f() { assert!(matches!(x, crate::a::A(_))) }",
        "macro_rules! m { () => { $crate::a::a() } }",
        "pub use crate::a::A; fn f(_: A) {}",
        "#[cfg(not(test))] use crate::a::A;",
    ] {
        assert_reports(circles_with(code), "src/b.rs -> src/a.rs");
    }
}

#[test]
fn tests_docs_and_reexports_close_no_circle() {
    for code in [
        "#[cfg(test)] mod checks { use crate::a::A; }",
        "#[cfg(all(test, unix))] use crate::a::A;",
        "impl B { #[cfg(test)] fn f(_: crate::a::A) {} }",
        "mod tests;",
        "/** See [`crate::a::A`]. */ fn f() {}",
        "pub(crate) use crate::a::A;",
    ] {
        assert_none(circles_with(code));
    }
}

#[test]
fn a_child_may_use_its_parent_only_if_the_parent_does_not_use_it() {
    let with_parent = |code| {
        circles::check(&sample(&[
            ("lib.rs", &format!("mod child; struct Parent; {code}")),
            ("child.rs", "pub fn child(_: super::Parent) {}"),
        ]))
    };
    assert_none(with_parent("pub use child::child;"));
    for code in [
        "fn f() { child::child(Parent) }",
        "pub use child::child; fn f() { child(Parent) }",
    ] {
        assert_reports(with_parent(code), "src/lib.rs -> src/child.rs");
    }
}

#[test]
fn sibling_modules_form_a_circle_even_if_their_files_do_not() {
    let violations = circles::check(&sample(&[
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod high; mod low; pub use low::Low;"),
        ("a/high.rs", "use crate::b::B;"),
        ("a/low.rs", "pub struct Low;"),
        ("b.rs", "pub struct B(crate::a::Low);"),
    ]));
    assert_eq!(violations.len(), 2, "{violations:#?}");
    assert_reports(violations, "crate::a -> crate::b (src/a/high.rs");
}

/// A library whose `engine` and `net` both have this code.
fn layers_with(code: &str) -> Crate {
    let root = "mod engine; mod error; mod net; mod protocol; mod runtime; mod time;
        pub use {error::Error, runtime::Client};";
    sample(&[
        ("lib.rs", root),
        ("engine.rs", &format!("pub struct Engine; {code}")),
        ("net.rs", &format!("pub struct Link; {code}")),
        ("error.rs", "pub struct Error;"),
        ("protocol.rs", "pub enum Op {} pub enum ClaimKind {}"),
        ("runtime.rs", "pub struct Client;"),
        ("time.rs", "pub use std::time::Instant as Now;"),
    ])
}

#[test]
fn a_pure_layer_may_name_values_channels_and_seeded_randomness() {
    let code = "use std::time::{self, Duration}; use tokio::sync::oneshot; use fastrand::Rng;
        use crate::{Error, protocol::Op};
        fn f() { Rng::with_seed(u64::MAX); redis::from_redis_value_ref(vec![Vec::<u8>::new()]); }
        #[cfg(test)] mod checks { use std::fs; }";
    assert_none(layers::check_pure(&layers_with(code), "engine"));
}

#[test]
fn a_pure_layer_may_name_nothing_else_by_any_route() {
    for (code, named) in [
        ("use std::{fmt, net::TcpStream};", "std::net::TcpStream"),
        (
            "use std::time; type T = time::Instant;",
            "std::time::Instant",
        ),
        ("use std::time::*;", "std::time::*"),
        ("use crate::time::Now;", "std::time::Instant"),
        ("pub use std::fs::File;", "std::fs::File"),
        ("fn f() { tokio::spawn(g()); }", "tokio::spawn"),
        ("fn f() { println!(); }", "std::println"),
        ("fn f() { vec![dbg!(1)]; }", "std::dbg"),
        ("fn f() { vec![fastrand::u8(..)]; }", "fastrand::u8"),
        (
            "use fastrand::Rng; fn f() { Rng::new(); }",
            "fastrand::Rng::new",
        ),
        ("fn f() { uuid::Uuid::now_v7(); }", "uuid::Uuid::now_v7"),
        ("use gethostname::gethostname;", "gethostname::gethostname"),
        ("#[tracing::instrument] fn f() {}", "tracing::instrument"),
        ("use redis::Client;", "redis::Client"),
        ("use crate::Client;", "crate::runtime::Client"),
    ] {
        let violations = layers::check_pure(&layers_with(code), "engine");
        assert_reports(violations, &format!("src/engine.rs names {named}"));
    }
}

#[test]
fn the_network_layer_may_carry_an_op_but_not_look_inside() {
    let carries = "use crate::protocol::Op; fn f(op: Op) { Op::encode(op) }";
    assert_none(layers::check_net(&layers_with(carries)));
    for code in [
        "use crate::engine::Engine;",
        "use crate::protocol::ClaimKind;",
        "use crate::protocol::Op::*;",
        "use crate::protocol::Op as O; fn f() { matches!(op, O::Renew); }",
    ] {
        assert_reports(layers::check_net(&layers_with(code)), "src/net.rs names");
    }
}

#[test]
fn a_layer_that_is_missing_or_empty_fails() {
    let source = sample(&[("lib.rs", "mod net;"), ("net.rs", "")]);
    assert_reports(layers::check_pure(&source, "engine"), "missing or empty");
    assert_reports(layers::check_net(&source), "missing or empty");
}

#[test]
fn only_the_released_pair_may_share_a_name() {
    let with_binary = |code| {
        let library = sample(&[
            ("lib.rs", "mod inspect; mod testing; trait Job {}"),
            ("inspect.rs", "pub struct Holder;"),
            ("testing.rs", "pub struct Holder;"),
        ]);
        names::check(&[library, sample(&[("main.rs", code)])])
    };
    assert_none(with_binary("impl T for U { type Job = (); }"));
    assert_none(with_binary(
        "#[cfg(unix)] struct A; #[cfg(not(unix))] enum A {}",
    ));
    assert_reports(with_binary("type Job = ();"), "src/lib.rs and src/main.rs");
    assert_reports(with_binary("fn f() { enum Holder {} }"), "Holder is in");
}
