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

/// Both are public, so neither can be renamed.
fn is_released_pair(name: &str, files: &[&str]) -> bool {
    name == "Holder"
        && matches!(files, [a, b] if a.starts_with("src/inspect") && b.starts_with("src/testing"))
}
