//! The files that hold the epochs and the id of a broker in controller mode.
//!
//! The epochs are a [`Document`], and so are saved twice.

use std::path::PathBuf;

use bytes::Bytes;
use ogive_core::storage::{Recovered, ReplicaFile};

use crate::directory::{Directory, Unsynced, if_exists, with_suffix};
use crate::documents::Document;
use crate::error::Result;

/// Adds the files that exist to `recovered`, and restores damaged epochs from their copy.
pub(crate) fn load(directory: &Directory, mut recovered: Recovered) -> Result<Recovered> {
    for &file in ReplicaFile::ALL {
        if let Some(content) = load_one(directory, file)? {
            // A killed process can leave a name that is visible and not yet on disk.
            directory.sync_parent_of(&path(directory, file))?;
            recovered = recovered.with_replica_file(file, content);
        }
    }
    Ok(recovered)
}

/// Changes nothing.
pub(crate) fn read_epochs(directory: &Directory) -> Result<Document> {
    Document::read_as(directory, path(directory, ReplicaFile::Epochs), ReplicaFile::Epochs.file_name().into())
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

/// An empty file counts as missing. A power loss can leave one, because Apache's broker syncs none of them.
fn load_one(directory: &Directory, file: ReplicaFile) -> Result<Option<Bytes>> {
    if file != ReplicaFile::Epochs {
        return Ok(directory.read(path(directory, file))?.filter(|content| !content.is_empty()).map(Bytes::from));
    }
    let epochs = read_epochs(directory)?;
    epochs.restore(directory);
    Ok(epochs.content().map(Bytes::copy_from_slice))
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
