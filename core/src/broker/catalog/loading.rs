//! Reading the documents at a start.

use alloc::collections::BTreeMap;
use alloc::string::String;

use bytes::Bytes;

use super::document::{Document, load};
use super::offsets::{LevelOffsets, Offsets};
use super::recent::RecentChanges;
use crate::broker::common::StartError;
use crate::broker::config::Changes;
use crate::replication::Epochs;
use crate::storage::ReplicaFile;
use crate::wire::commands::{GroupTable, RequestModeTable, TopicTable};

/// What the last run has left. A document that is missing reads as an empty one.
pub(crate) struct Documents {
    pub(super) topics: TopicTable,
    pub(super) groups: GroupTable,
    pub(super) offsets: Offsets,
    pub(super) level_offsets: LevelOffsets,
    pub(super) request_modes: RequestModeTable,
    pub(super) recent: RecentChanges,
}

/// Checks that a broker could start with `content` in the file `name` of the data directory's `config` folder, or in
/// that of the [epochs](ReplicaFile::Epochs). A file that a broker does not read always passes.
///
/// A store uses this to choose between a file and its backup.
pub fn check_document(name: &str, content: &[u8]) -> Result<(), StartError> {
    if name == ReplicaFile::Epochs.file_name() {
        return Epochs::parse(content).map(drop).map_err(|error| StartError::replica_file(ReplicaFile::Epochs, error));
    }
    let files = [(name.into(), Bytes::copy_from_slice(content))].into();
    Changes::load(&files).map_err(|error| StartError::Document { name: Changes::FILE_NAME, error })?;
    Documents::load(&files).map(drop)
}

impl Documents {
    pub(crate) fn load(files: &BTreeMap<String, Bytes>) -> Result<Self, StartError> {
        let mut topics = load(Document::Topics.file_name(), files)?;
        let mut groups = load(Document::Groups.file_name(), files)?;
        let recent = RecentChanges::replay(files, &mut topics, &mut groups)?;
        Ok(Self {
            topics,
            groups,
            offsets: load::<Offsets>(Document::Offsets.file_name(), files)?.counted(),
            level_offsets: load(Document::LevelOffsets.file_name(), files)?,
            request_modes: load(Document::RequestModes.file_name(), files)?,
            recent,
        })
    }
}
