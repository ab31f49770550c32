//! Checks that the harness's modules have no import cycle.
//!
//! Modules are compared with their siblings, each together with its submodules. A module and its
//! own submodules may use each other's items, since they are one unit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module's path below the crate's root, such as `["cluster", "qemu"]`.
type Module = Vec<String>;

/// The siblings that each module imports.
type Imports = BTreeMap<Module, BTreeSet<Module>>;

/// Adds the source of each module below `dir` to `sources`, without its comments and tests.
fn read_sources(dir: &Path, parent: &[String], sources: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().display().to_string();
        let module = [parent, &[name]].concat();

        if path.is_dir() {
            read_sources(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text
                .lines()
                .take_while(|line| *line != "#[cfg(test)]")
                .filter(|line| !line.trim_start().starts_with("//"));
            sources.insert(module, code.collect::<Vec<_>>().join("\n"));
        }
    }
}

/// Returns the paths that `text` starts with: one for `a::b`, and two for `a::{b, c}`.
fn paths_at(text: &str) -> Vec<String> {
    let is_in_path = |character: char| character.is_alphanumeric() || "_:".contains(character);
    let end = text.find(|character| !is_in_path(character));
    let (prefix, rest) = text.split_at(end.unwrap_or(text.len()));

    let Some((group, _)) = rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) else {
        return vec![prefix.into()];
    };
    let items = group.split(',').map(str::trim);
    items.map(|item| format!("{prefix}{item}")).collect()
}

/// Makes absolute a path that `module` wrote, starting with `crate` or `super`.
fn resolve(module: &[String], path: &str) -> Module {
    let mut resolved = module.to_vec();
    for segment in path.split("::") {
        match segment {
            "crate" => resolved.clear(),
            "super" => drop(resolved.pop()),
            name => resolved.push(name.into()),
        }
    }
    resolved
}

fn find_imports(sources: &BTreeMap<Module, String>) -> Imports {
    let mut imports = Imports::new();
    for (module, source) in sources {
        let starts = source
            .match_indices("crate::")
            .chain(source.match_indices("use super::"));

        for (offset, _) in starts {
            for path in paths_at(source[offset..].trim_start_matches("use ")) {
                let target = resolve(module, &path);
                // The two paths part where they name two siblings.
                let Some(depth) = module.iter().zip(&target).position(|(a, b)| a != b) else {
                    continue;
                };
                let sibling = target[..=depth].to_vec();
                if sources.contains_key(&sibling) {
                    let importer = module[..=depth].to_vec();
                    imports.entry(importer).or_default().insert(sibling);
                }
            }
        }
    }
    imports
}

/// Returns the modules that import themselves by way of their siblings.
fn modules_in_cycles(sources: &BTreeMap<Module, String>) -> Vec<String> {
    let imports = find_imports(sources);

    let mut in_cycles = Vec::new();
    for (module, direct) in &imports {
        let mut reached = BTreeSet::new();
        let mut unvisited: Vec<_> = direct.iter().collect();
        while let Some(next) = unvisited.pop() {
            if reached.insert(next) {
                unvisited.extend(imports.get(next).into_iter().flatten());
            }
        }
        if reached.contains(module) {
            in_cycles.push(module.join("::"));
        }
    }
    in_cycles
}

#[test]
fn the_harness_has_no_import_cycle() {
    let mut sources = BTreeMap::new();
    read_sources(Path::new("src"), &[], &mut sources);

    assert!(sources.contains_key(&vec!["runner".into(), "steps".into()]));
    assert_eq!(modules_in_cycles(&sources), Vec::<String>::new());
}

#[test]
fn a_cycle_through_a_submodule_is_found() {
    let sources = [
        ("a", "use crate::{b, d};"),
        ("b", "mod inner;"),
        ("b::inner", "use super::Item; use crate::c::Other;"),
        ("c", "use super::a::Item;"),
        ("d", ""),
    ];
    let sources = sources.map(|(module, source)| (resolve(&[], module), source.to_owned()));

    assert_eq!(modules_in_cycles(&sources.into()), ["a", "b", "c"]);
}
