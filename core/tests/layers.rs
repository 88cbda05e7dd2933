//! Imports inside the core point one way: from layer to layer, and among the files of each folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module may use those in the rows above its own, and no other.
const LAYERS: &[&[&str]] = &[
    &["time"],
    &["machine"],
    &["wire"],
    &["message"],
    &["remoting"],
    &["route", "send", "trace", "acl", "filter", "storage"],
    &["client", "replication"],
    &["producer", "consumer", "admin", "broker", "namesrv"],
    &["generate"],
];

/// A path from the crate's root, such as `["wire", "json"]`.
type ModulePath = Vec<String>;
/// The code of each module, without comments and tests.
type Sources = BTreeMap<ModulePath, String>;
/// For each module, the others in its folder that it uses.
type Imports = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

#[test]
fn a_module_uses_only_the_layers_beneath_it() {
    let layer_of = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let mut faults = Vec::new();
    let mut crossings = 0;
    for (module, code) in &core_sources() {
        let own = layer_of(&module[0]).unwrap_or_else(|| panic!("give the module `{}` a place in LAYERS", module[0]));
        for used in paths_in(code, module).iter().filter(|used| used[0] != module[0]) {
            match layer_of(&used[0]) {
                Some(layer) if layer >= own => faults.push(format!("{} uses `{}`", module.join("::"), used[0])),
                Some(_) => crossings += 1,
                None => {}
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(crossings > 0, "no import was found at all");
}

#[test]
fn the_files_of_a_folder_import_one_way() {
    let imports = imports_among_siblings(&core_sources());
    assert!(!imports.is_empty(), "no import was found at all");
    let cycles = cycles(&imports);
    assert!(cycles.is_empty(), "{cycles:#?}");
}

/// A method of a machine can touch all of its parts and needs no import, so the test above cannot see it.
#[test]
fn the_methods_of_a_machine_are_in_at_most_three_files() {
    let sources = core_sources();
    for (folder, block) in [
        ("broker", "impl Broker {"),
        ("producer", "impl Producer {"),
        ("consumer", "impl Consumer {"),
        ("admin", "impl<T> Admin<T> {"),
    ] {
        let in_folder = sources.iter().filter(|(path, _)| path[0] == folder);
        let files: Vec<_> = in_folder.filter(|(_, code)| code.contains(block)).map(|(path, _)| path).collect();
        assert!((1..=3).contains(&files.len()), "`{block}` is in {files:?}");
    }
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let source = "
        use crate::wire::{Frame, json};
        use crate::{Now, broker::{self, send}};
        use super::{sibling, super::route};
        /// [`Admin`](crate::admin::Admin)
        pub(crate) fn f(_: super::super::acl::Rules) -> $crate::trace::Tracer {}
    ";
    let paths = paths_in(&code_of(source), &path("folder::file"));
    let expected = "wire::Frame wire::json Now broker broker::send folder::sibling route acl::Rules trace::Tracer";
    assert_eq!(paths, Vec::from_iter(expected.split(' ').map(path)));
}

#[test]
fn a_cycle_is_found_through_re_exports_and_subfolders() {
    let files = [
        ("m", "pub use a::{A, Other}; pub use self::b::*; pub struct Whole;"),
        ("m::a", "use super::{B, Whole}; pub struct A;"),
        ("m::b", "pub struct B(super::c::inner::C);"),
        ("m::c", ""),
        ("m::c::inner", "use crate::m::A;"),
        ("m::d", "use super::A;"),
    ];
    let sources = files.into_iter().map(|(module, code)| (path(module), code.to_owned())).collect();
    assert_eq!(cycles(&imports_among_siblings(&sources)), ["m::a -> m::b -> m::c -> m::a"]);
}

fn path(text: &str) -> ModulePath {
    text.split("::").map(String::from).collect()
}

fn core_sources() -> Sources {
    let mut sources = Sources::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut sources);
    sources
}

fn read_folder(folder: &Path, module: &[String], sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let file = entry.unwrap().path();
        let module = match file.file_stem().unwrap().to_str().unwrap() {
            // A test may set several machines against each other.
            "lib" | "tests" => continue,
            "mod" => module.to_vec(),
            name => [module, &[name.to_owned()]].concat(),
        };
        if file.is_dir() {
            read_folder(&file, &module, sources);
        } else if file.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, code_of(&fs::read_to_string(&file).unwrap()));
        }
    }
}

/// `source` without its comment lines, and without the tests at its end.
fn code_of(source: &str) -> String {
    let lines = source.lines().take_while(|line| !line.ends_with("mod tests {"));
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The paths in the `code` of `module` that begin with `crate` or `super` or are in a `use`, each from the root.
fn paths_in(code: &str, module: &[String]) -> Vec<ModulePath> {
    let mut paths = Vec::new();
    // The path that is being read, and the one before each `{` that is still open.
    let mut current: Option<ModulePath> = None;
    let mut prefixes = Vec::new();
    for piece in code.split_inclusive(|letter| !is_in_word(letter)) {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        let separator = &piece[word.len()..];
        match (word, &mut current) {
            ("" | "self", _) => {}
            ("use", _) => current = Some(module.to_vec()),
            ("crate", _) => current = Some(Vec::new()),
            ("super", _) => drop(current.get_or_insert_with(|| module.to_vec()).pop()),
            (name, Some(path)) => path.push(name.to_owned()),
            (_, None) => {}
        }
        let ends_in_name = !matches!(word, "" | "use" | "crate" | "super");
        if (ends_in_name && separator != ":") || separator == "*" {
            let glob = (separator == "*").then(|| "*".to_owned());
            paths.extend(current.take().map(|path| path.into_iter().chain(glob).collect()));
        }
        match separator {
            "{" => prefixes.push(current.clone()),
            "}" => current = prefixes.pop().and(None),
            "," => current = prefixes.last().cloned().flatten(),
            ":" | " " | "\n" => {}
            _ => current = None,
        }
    }
    paths
}

fn imports_among_siblings(sources: &Sources) -> Imports {
    let mut imports = Imports::new();
    for (module, code) in sources {
        for used in paths_in(code, module) {
            let depth = module.iter().zip(&used).take_while(|(own, other)| own == other).count();
            // The root has its layers, and a folder's `mod.rs` is no sibling of its files.
            if depth == 0 || depth == module.len() || depth == used.len() {
                continue;
            }
            let user = module[..=depth].to_vec();
            if let Some(sibling) = child_with(sources, &module[..depth], &used[depth]).filter(|found| *found != user) {
                imports.entry(user).or_default().insert(sibling);
            }
        }
    }
    imports
}

/// The module in `folder` that is called `name`, or from which the folder's `mod.rs` takes `name`.
fn child_with(sources: &Sources, folder: &[String], name: &str) -> Option<ModulePath> {
    let child = [folder, &[name.to_owned()]].concat();
    if sources.contains_key(&child) {
        return Some(child);
    }
    paths_in(&sources[folder], folder).into_iter().find_map(|taken| {
        let child = taken.get(..=folder.len()).filter(|child| child.starts_with(folder))?;
        let code = sources.get(child)?;
        let last = taken.last()?;
        (last == name || (last == "*" && defines(code, name))).then(|| child.to_vec())
    })
}

fn defines(code: &str, name: &str) -> bool {
    let words: Vec<_> = code.split(|letter| !is_in_word(letter)).collect();
    let keywords = ["struct", "enum", "trait", "type", "fn", "const"];
    words.windows(2).any(|pair| keywords.contains(&pair[0]) && pair[1] == name)
}

/// At least one cycle of each group of modules that import each other.
fn cycles(imports: &Imports) -> Vec<String> {
    let mut cycles = Vec::new();
    let mut visited = BTreeSet::new();
    for module in imports.keys() {
        visit(imports, module, &mut Vec::new(), &mut visited, &mut cycles);
    }
    cycles
}

/// A depth-first search, in which `trail` leads to `module`.
fn visit(
    imports: &Imports,
    module: &ModulePath,
    trail: &mut Vec<String>,
    visited: &mut BTreeSet<String>,
    cycles: &mut Vec<String>,
) {
    let name = module.join("::");
    if let Some(start) = trail.iter().position(|earlier| *earlier == name) {
        cycles.push(format!("{} -> {name}", trail[start..].join(" -> ")));
    } else if visited.insert(name.clone()) {
        trail.push(name);
        for used in imports.get(module).into_iter().flatten() {
            visit(imports, used, trail, visited, cycles);
        }
        trail.pop();
    }
}
