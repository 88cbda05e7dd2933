//! The broker's JSON documents in `config`, and the list of deleted topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use crate::directory::Directory;
use crate::error::{Error, ErrorKind, Result};

/// For each deleted topic, where the log ended at the time. Its records stay in the log, and must not come back.
pub(crate) type Deletions = BTreeMap<Arc<str>, u64>;

const DELETIONS: &str = "deleted-topics.json";

pub(crate) fn load(directory: &Directory) -> Result<BTreeMap<String, Bytes>> {
    let folder = directory.path("config");
    let mut documents = BTreeMap::new();
    // Apache's save can be cut short with only the backup left. Its name sorts after the document's.
    for file in directory.list(&folder)? {
        let name = file.strip_suffix(".bak").unwrap_or(&file);
        if name.ends_with(".json")
            && !documents.contains_key(name)
            && let Some(content) = directory.read(folder.join(&file))?.filter(|content| !content.is_empty())
        {
            documents.insert(name.to_owned(), content.into());
        }
    }
    Ok(documents)
}

pub(crate) fn save(directory: &Directory, name: &str, content: &[u8]) -> Result<()> {
    let path = directory.path("config").join(name);
    directory.replace(&path, content)?;
    // A backup that nobody keeps fresh could one day take over unnoticed.
    directory.remove(&path.with_extension("json.bak"))
}

pub(crate) fn load_deletions(directory: &Directory) -> Result<Deletions> {
    let path = directory.own(DELETIONS);
    let Some(content) = directory.read(path.clone())? else { return Ok(Deletions::new()) };
    serde_json::from_slice(&content).map_err(|cause| {
        let message = format!("{path:?} is damaged: {cause}; without it, deleted topics may get their messages back");
        Error::new(ErrorKind::Damaged, message)
    })
}

pub(crate) fn save_deletions(directory: &Directory, deletions: &Deletions) -> Result<()> {
    directory.replace(&directory.own(DELETIONS), &serde_json::to_vec(deletions).expect("the keys are strings"))
}
