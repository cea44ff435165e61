//! A type's name means one thing.

use std::collections::BTreeMap;

use crate::parse::Crate;

pub fn check(sources: &[Crate]) -> Vec<String> {
    let mut definitions = BTreeMap::<_, Vec<_>>::new();
    for module in sources.iter().flat_map(|source| source.0.values()) {
        for name in &module.types {
            definitions.entry(name).or_default().push(&*module.file);
        }
    }
    definitions.retain(|name, files| files.len() > 1 && !is_released_pair(name, files));
    let describe = |(name, files): (_, Vec<_>)| format!("{name} is in {}", files.join(" and "));
    definitions.into_iter().map(describe).collect()
}

/// One of each pair is a public name in a module of its own, and cannot be renamed.
fn is_released_pair(name: &str, files: &[&str]) -> bool {
    let homes = match name {
        "Holder" => ["src/inspect", "src/testing"],
        "Server" => ["src/memory", "src/testing"],
        "Link" => ["src/memory", "src/net"],
        _ => return false,
    };
    matches!(files, [a, b] if a.starts_with(homes[0]) && b.starts_with(homes[1]))
}
