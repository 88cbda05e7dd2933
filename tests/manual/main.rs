//! The Markdown pages: their links lead somewhere, and their Rust code is among the doctests.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_anchor = || Page::read(target.clone()).anchors.iter().any(|known| known == anchor);
            if !(Path::new(ROOT).join(&target).exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{link} in {}", page.path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these lead nowhere: {broken:#?}");
}

#[test]
fn all_rust_code_is_compiled() {
    let doctests = include_str!("../src/lib.rs");
    for page in pages() {
        let path = page.path.display();
        for fence in page.fences.iter().filter(|fence| fence.starts_with("rust")) {
            assert!(!fence.contains("ignore"), "{path} has code that rustdoc ignores");
            assert!(doctests.contains(&format!("include_str!(\"../../{path}\")")), "add {path} to tests/src/lib.rs");
        }
    }
}

#[test]
fn both_readmes_link_to_every_page() {
    for readme in ["README.md", "README.zh-CN.md"] {
        let links = Page::read(readme.into()).links;
        for page in pages().iter().filter(|page| page.path.starts_with("docs")) {
            assert!(links.iter().any(|link| page.path == Path::new(link)), "{readme} lacks {}", page.path.display());
        }
    }
}

/// The pages at the top of the repository, in `docs` and `bench`, and in `tests` and its folders.
fn pages() -> Vec<Page> {
    let folders = ["", "docs", "bench", "tests"].map(PathBuf::from).into_iter();
    let test_folders = entries("tests".into()).filter(|path| Path::new(ROOT).join(path).is_dir());
    let paths = folders.chain(test_folders).flat_map(entries);
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "md")).map(Page::read).collect()
}

/// What is in a folder, by its path from the top of the repository.
fn entries(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(Path::new(ROOT).join(&folder)).unwrap().map(move |entry| folder.join(entry.unwrap().file_name()))
}

#[derive(Default)]
struct Page {
    /// From the top of the repository.
    path: PathBuf,
    links: Vec<String>,
    anchors: Vec<String>,
    /// What follows the opening fence of each code block.
    fences: Vec<String>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(Path::new(ROOT).join(&path)).unwrap();
        let mut page = Self { path, ..Self::default() };
        let mut heading = String::new();
        for event in Parser::new_ext(&text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into());
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(fence))) => page.fences.push(fence.into()),
                Event::Start(Tag::Heading { .. }) => heading.clear(),
                Event::Text(text) | Event::Code(text) => heading += &text,
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&heading)),
                _ => {}
            }
        }
        page
    }
}

/// By GitHub's rule.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !(c.is_alphanumeric() || c == '-' || c == '_'), "")
}
