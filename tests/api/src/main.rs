//! Prints the public API that a file of rustdoc's JSON describes, one item a line.

use std::collections::HashSet;
use std::error::Error;

/// Only `Send` and `Sync` are promised of the traits that the compiler implements by itself.
const UNPROMISED: [&str; 5] = ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "Unpin", "UnwindSafe"];

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: list-api FILE.json")?;
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    let mut trait_impls = HashSet::new();
    for item in api.items() {
        let line = item.to_string();
        if let Some((name, _)) = line.strip_prefix("impl").and_then(|rest| rest.split_once(" for ")) {
            trait_impls.insert(item.id());
            // Gaining `Send` or `Sync` breaks nobody, so their absence is not listed.
            if name.contains(" !") || UNPROMISED.iter().any(|it| name.ends_with(&format!("::{it}"))) {
                continue;
            }
        }
        // The trait already fixes these.
        let is_trait_method = item.parent_id().is_some_and(|parent| trait_impls.contains(&parent));
        if !is_trait_method || line.starts_with("pub type") {
            println!("{line}");
        }
    }
    Ok(())
}
