//! No file imports itself by way of others, and no module by way of its siblings.

use std::collections::{BTreeMap, BTreeSet};

use crate::parse::Crate;

/// Who imports whom, with one import as the evidence.
type Graph = BTreeMap<(String, String), String>;

/// Every import that lies on a circle.
pub fn check(source: &Crate) -> Vec<String> {
    let (mut files, mut siblings) = (Graph::new(), Graph::new());
    for (from, module) in &source.0 {
        for path in &module.paths {
            let item = source.resolve(from, path);
            let Some(to) = source.home(&item) else {
                continue;
            };
            let (importer, definer) = (&module.file, &source.0[to].file);
            let item = item.join("::");
            if importer != definer {
                files.insert((importer.clone(), definer.clone()), item.clone());
            }
            if let Some(fork) = from.iter().zip(to).position(|(a, b)| a != b) {
                let pair = (from[..=fork].join("::"), to[..=fork].join("::"));
                siblings.insert(pair, format!("{importer} names {item} of {definer}"));
            }
        }
    }
    let on_circles = |graph: &Graph| {
        let edges = graph.iter().filter(|((a, b), _)| reaches(graph, b, a));
        Vec::from_iter(edges.map(|((a, b), evidence)| format!("circle: {a} -> {b} ({evidence})")))
    };
    [on_circles(&files), on_circles(&siblings)].concat()
}

fn reaches(graph: &Graph, start: &String, goal: &String) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(node) = pending.pop() {
        if seen.insert(node) {
            let edges = graph.range((node.clone(), String::new())..).map(|it| it.0);
            pending.extend(edges.take_while(|it| it.0 == *node).map(|it| &it.1));
        }
    }
    seen.contains(goal)
}
