//! Imports inside the core point one way.

use std::fs;
use std::path::{Path, PathBuf};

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
];

#[test]
fn a_module_uses_only_the_layers_beneath_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    let mut crossings = 0;
    for file in files_in(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let path: Vec<_> = path.iter().map(|part| part.to_str().unwrap()).filter(|&part| part != "mod").collect();
        // A test may set several machines against each other.
        if path == ["lib"] || path.contains(&"tests") {
            continue;
        }
        let own = layer_of(path[0]).unwrap_or_else(|| panic!("give the module `{}` a place in LAYERS", path[0]));
        for used in names_from_root(&fs::read_to_string(&file).unwrap(), path.len()) {
            match layer_of(&used).filter(|_| used != path[0]) {
                Some(layer) if layer >= own => faults.push(format!("{} uses `{used}`", file.display())),
                Some(_) => crossings += 1,
                None => {}
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(crossings > 0, "no import was found at all");
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let source = "
        use crate::wire::{Frame, json};
        use crate::{Now, broker::{self, send}, storage};
        use super::{sibling, super::route};
        /// [`Admin`](crate::admin::Admin)
        pub(crate) fn f(_: super::super::acl::Rules) -> $crate::trace::Tracer {}
    ";
    assert_eq!(names_from_root(source, 2), ["wire", "Now", "broker", "storage", "route", "acl", "trace"]);
}

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// The names that `source`, a module `depth` levels down, takes from the crate's root.
fn names_from_root(source: &str, depth: usize) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let pieces = code.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let mut names = Vec::new();
    // How far from the root the path that is being read has got, and the same for each `{` that is still open.
    let (mut level, mut groups) = (None, Vec::new());
    for piece in pieces {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric() && letter != '_');
        level = match (word, level) {
            ("", _) => level,
            ("crate", _) => Some(0),
            ("super", _) => level.unwrap_or(depth).checked_sub(1),
            (name, Some(0)) => {
                names.push(name.to_owned());
                None
            }
            _ => None,
        };
        match &piece[word.len()..] {
            "{" => groups.push(level),
            "}" => level = groups.pop().and(None),
            "," => level = groups.last().copied().flatten(),
            ":" | " " | "\n" => {}
            _ => level = None,
        }
    }
    names
}
