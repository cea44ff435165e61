//! Follows a path through `use`s and re-exports to where its item is defined.

use crate::parse::{Crate, Path};

/// The names being looked up, each with its module. Globs can lead back to one of them.
type Lookups = Vec<(Path, String)>;

impl Crate {
    /// The full path of what `path` means in `module`. A path that starts with a name which the
    /// module does not know, such as another crate's, stays as it is.
    pub fn resolve(&self, module: &[String], path: &[String]) -> Path {
        self.follow(module, path, &mut Lookups::new())
    }

    /// The module that defines the item at a full path. `None` for a module itself, and for
    /// anything outside the crate.
    pub fn home<'a>(&self, path: &'a [String]) -> Option<&'a [String]> {
        let mut ancestors = (1..path.len()).rev().map(|length| &path[..length]);
        let home = ancestors.find(|ancestor| self.0.contains_key(*ancestor))?;
        let is_item = self.0[home].items.contains(&path[home.len()]);
        (is_item || !self.0.contains_key(path)).then_some(home)
    }

    fn follow(&self, module: &[String], path: &[String], lookups: &mut Lookups) -> Path {
        let mut full = module.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => full.truncate(1),
                "super" => drop(full.pop()),
                "self" => {}
                _ => match self.look_up(&full, name, index + 1 == path.len(), lookups) {
                    Some(found) => full = found,
                    None if index == 0 => return path.to_vec(),
                    None => full.push(name.clone()),
                },
            }
        }
        full
    }

    fn look_up(
        &self,
        module: &[String],
        name: &str,
        is_last: bool,
        lookups: &mut Lookups,
    ) -> Option<Path> {
        let (scope, lookup) = (self.0.get(module)?, (module.to_vec(), name.to_owned()));
        let own = [module, &[name.to_owned()]].concat();
        let child = self.0.contains_key(&own).then(|| own.clone());
        // A function may have the name of a module or a crate, but only as a path's last segment.
        let may_be_item = is_last || name.starts_with(char::is_uppercase);
        if may_be_item && scope.items.contains(name) {
            return Some(own);
        }
        if (child.is_some() && !is_last) || name == "*" || lookups.contains(&lookup) {
            return child;
        }
        lookups.push(lookup);
        let bound = |to| scope.bindings.iter().filter(move |it| it.0 == to);
        let found = match bound(name).find(|(_, path)| is_last || path[0] != name) {
            Some((_, path)) => Some(self.follow(module, path, lookups)),
            None => child.or_else(|| {
                bound("*").find_map(|(_, glob)| {
                    let mut source = self.follow(module, glob, lookups);
                    source.pop();
                    self.look_up(&source, name, is_last, lookups)
                })
            }),
        };
        lookups.pop();
        found
    }
}
