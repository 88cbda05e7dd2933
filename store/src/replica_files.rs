//! The files that hold the epochs and the id of a broker in controller mode.
//!
//! The epochs are saved twice, like a document, since Apache's broker also falls back on `NAME.bak`.

use std::path::PathBuf;

use ogive_core::storage::{Recovered, ReplicaFile};

use crate::directory::{Directory, Unsynced, if_exists, with_suffix};
use crate::error::Result;

/// Adds the files that exist to `recovered`.
pub(crate) fn load(directory: &Directory, mut recovered: Recovered) -> Result<Recovered> {
    for &file in ReplicaFile::ALL {
        if let Some(content) = read(directory, file)? {
            // A killed process can leave a name that is visible and not yet on disk.
            directory.sync_parent_of(&path(directory, file))?;
            recovered = recovered.with_replica_file(file, content.into());
        }
    }
    Ok(recovered)
}

/// An empty file counts as missing. A power loss can leave one, because Apache's broker syncs none of them.
pub(crate) fn read(directory: &Directory, file: ReplicaFile) -> Result<Option<Vec<u8>>> {
    for path in paths(directory, file) {
        if let Some(content) = directory.read(path)?.filter(|content| !content.is_empty()) {
            return Ok(Some(content));
        }
    }
    Ok(None)
}

pub(crate) fn save(directory: &Directory, file: ReplicaFile, content: &[u8]) -> Result<()> {
    let mut unsynced = Unsynced::default();
    path(directory, file).parent().map_or(Ok(()), |folder| directory.create_folder(folder, &mut unsynced))?;
    unsynced.sync(directory)?;
    directory.replace(&Vec::from_iter(paths(directory, file).iter().map(PathBuf::as_path)), content)
}

/// The copy goes first, or a power loss could leave an older one to stand in.
pub(crate) fn remove(directory: &Directory, file: ReplicaFile) -> Result<()> {
    for path in paths(directory, file).iter().rev() {
        directory.remove(path)?;
        if_exists(directory.sync_parent_of(path))?;
    }
    Ok(())
}

/// The file, and then its copy if it has one.
fn paths(directory: &Directory, file: ReplicaFile) -> Vec<PathBuf> {
    let path = path(directory, file);
    let copy = (file == ReplicaFile::Epochs).then(|| with_suffix(&path, ".bak"));
    [path].into_iter().chain(copy).collect()
}

fn path(directory: &Directory, file: ReplicaFile) -> PathBuf {
    let config = &directory.options().config;
    match (file, &config.epoch_file, &config.identity_file) {
        (ReplicaFile::Epochs, Some(path), _) | (ReplicaFile::Identity, _, Some(path)) => path.into(),
        (ReplicaFile::IdentityClaim, _, Some(path)) => with_suffix(path.as_ref(), "-temp"),
        _ => directory.path(file.file_name()),
    }
}
