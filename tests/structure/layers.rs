//! What the pure layers and the network layer may name.

use std::collections::BTreeSet;

use crate::parse::{Crate, Path};

/// What a pure layer may name, each with everything under it. A final `*` stands for any text.
#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    "crate::engine", "crate::error", "crate::protocol", "crate::reply", "crate::time",
    "std", "tokio::sync", "tokio_util::sync",
    "redis::Cmd", "redis::cmd", "redis::Value", "redis::parse_redis_value", "redis::RedisError",
    "redis::ErrorKind", "redis::ServerError", "redis::Script", "redis::from_redis_value*",
    "fastrand::Rng", "uuid::Uuid", "foldhash", "indexmap", "crc16", "itoa",
    // In attributes.
    "clippy", "rustfmt",
];

/// The exceptions to [`ALLOWED`].
#[rustfmt::skip]
const DENIED: &[&str] = &[
    "std::env", "std::fs", "std::io", "std::net", "std::os", "std::process", "std::thread",
    "std::time::Instant", "std::time::SystemTime", "std::time::UNIX_EPOCH",
    "std::dbg", "std::eprint", "std::eprintln", "std::print", "std::println",
    "fastrand::Rng::default", "fastrand::Rng::new", "uuid::Uuid::new_v4", "uuid::Uuid::now_*",
];

/// The only types whose names look like a crate's.
#[rustfmt::skip]
const PRIMITIVES: &[&str] = &[
    "bool", "char", "str", "f32", "f64",
    "i8", "i16", "i32", "i64", "i128", "isize", "u8", "u16", "u32", "u64", "u128", "usize",
];

/// The protocol's types that tell a lock's kind or a claim's phase, besides the variants of `Op`.
const CLAIM_TYPES: &[&str] = &["ClaimKind", "ClaimOp", "QuorumOp"];

/// A pure layer names no I/O, task, real clock or unseeded randomness, so a simulation can run it.
pub fn check_pure(source: &Crate, layer: &str) -> Vec<String> {
    check(source, layer, |_, full| {
        let first = full[0].as_str();
        // A variable, a generic parameter or something from the prelude.
        if full.len() == 1 || first.starts_with(char::is_uppercase) || PRIMITIVES.contains(&first) {
            return false;
        }
        let path = full.join("::");
        let covers = |pattern: &&str| match pattern.strip_suffix('*') {
            Some(start) => path.starts_with(start),
            None => format!("{path}::").starts_with(&format!("{pattern}::")),
        };
        let glob = path.strip_suffix('*');
        let is_in_glob = |denied: &&str| glob.is_some_and(|start| denied.starts_with(start));
        !ALLOWED.iter().any(covers) || DENIED.iter().any(|it| covers(it) || is_in_glob(it))
    })
}

/// The network layer carries requests without knowing what they mean.
pub fn check_net(source: &Crate) -> Vec<String> {
    let is_variant = |name: &str| name == "*" || name.starts_with(char::is_uppercase);
    check(source, "net", |written, full| {
        is_in("engine", full)
            // What the engine re-exports is defined elsewhere.
            || written[..written.len() - 1].contains(&"engine".to_owned())
            || full.iter().any(|name| CLAIM_TYPES.contains(&name.as_str()))
            || full.windows(2).any(|it| it[0] == "Op" && is_variant(&it[1]))
    })
}

/// Gives `is_forbidden` each path in the layer, re-exports included: as written, and in full.
fn check(source: &Crate, layer: &str, is_forbidden: impl Fn(&Path, &Path) -> bool) -> Vec<String> {
    let modules = || source.0.iter().filter(|(path, _)| is_in(layer, path));
    if modules().all(|(_, module)| module.items.is_empty()) {
        return vec![format!("src/{layer} is missing or empty")];
    }
    let mut violations = BTreeSet::new();
    for (from, module) in modules() {
        let bound = module.bindings.iter().map(|(_, path)| path);
        let macros = module.macros.iter();
        let macros = Vec::from_iter(macros.map(|name| vec!["std".to_owned(), name.clone()]));
        for written in module.paths.iter().chain(bound).chain(&macros) {
            let full = source.resolve(from, written);
            if is_forbidden(written, &full) {
                violations.insert(format!("{} names {}", module.file, full.join("::")));
            }
        }
    }
    Vec::from_iter(violations)
}

fn is_in(layer: &str, path: &[String]) -> bool {
    matches!(path, [root, module, ..] if root == "crate" && module == layer)
}
