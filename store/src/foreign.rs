//! What Apache's broker can leave in a directory and this store cannot read.

use crate::directory::Directory;
use crate::error::{Error, ErrorKind, Result};

/// The databases in `config`: that of `configManagerVersion=v2`, then those of `storeType=defaultRocksDB`.
const METADATA: [&str; 4] = ["rdb", "topics", "subscriptionGroups", "consumerOffsets"];

/// Refuses a directory that would otherwise open without its topics, offsets or messages.
pub(crate) fn check(directory: &Directory) -> Result<()> {
    let refuse = |path, content| Err(Error::new(ErrorKind::Options, format!("{path:?} holds {content}")));
    for path in METADATA.map(|name| directory.path("config").join(name)) {
        if is_rocksdb(&directory.list(&path)?) {
            let content = "topics, groups or offsets in RocksDB, which is not supported; \
                move it away once the JSON files beside it are up to date";
            return refuse(path, content);
        }
    }
    if is_rocksdb(&directory.list(&directory.topics())?) {
        let content = "queues in RocksDB, which is not supported; move it away, and they are rebuilt from the log";
        return refuse(directory.topics(), content);
    }
    match directory.list(&directory.options().root)?.iter().find(|name| name.starts_with("dledger-")) {
        Some(name) => refuse(directory.path(name), "a DLedger log, which is not supported"),
        None => Ok(()),
    }
}

/// One of these names alone could be a topic's.
fn is_rocksdb(names: &[String]) -> bool {
    ["CURRENT", "IDENTITY"].iter().all(|file| names.iter().any(|name| name == file))
}
