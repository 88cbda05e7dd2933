//! What Apache's broker can leave in a directory and this store cannot read.

use std::collections::BTreeMap;

use ogive_core::wire::json;
use serde::Deserialize;

use crate::directory::Directory;
use crate::documents::Document;
use crate::error::{Error, ErrorKind, Result};

/// The databases in `config`: that of `configManagerVersion=v2`, then those of `storeType=defaultRocksDB`.
const METADATA: [&str; 5] = ["rdb", "metadata", "topics", "subscriptionGroups", "consumerOffsets"];
/// Holds the half messages under `transRocksDBEnable`. Which of them are open is known only to a database.
const ROCKSDB_HALF_TOPIC: &str = "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC";

/// The attributes of a topic whose messages have no entries in `consumequeue`, and what such a topic is called.
const TOPIC_KINDS: [(&str, &str, &str); 2] =
    [("queue.type", "BatchCQ", "batch queues"), ("cleanup.policy", "COMPACTION", "compaction")];

#[derive(Default, Deserialize)]
struct Topics {
    #[serde(rename = "topicConfigTable")]
    table: BTreeMap<String, Topic>,
}

#[derive(Deserialize)]
struct Topic {
    attributes: Option<BTreeMap<String, String>>,
}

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
    if is_rocksdb(&directory.list(&directory.path("kvStore"))?) {
        let content = "popped messages in RocksDB, which is not supported; \
            move it away once they are all acknowledged under Apache's broker";
        return refuse(directory.path("kvStore"), content);
    }
    if !directory.queue(ROCKSDB_HALF_TOPIC, 0).list()?.is_empty() {
        let content = "transactions that are kept in RocksDB, which is not supported; \
            move it away once they are all decided under Apache's broker";
        return refuse(directory.topics().join(ROCKSDB_HALF_TOPIC), content);
    }
    if let Some((topic, kind)) = find_unsupported_topic(directory)? {
        let message = format!(
            "topic {topic:?} in {:?} uses {kind}, which is not supported; \
            have it consumed and deleted under Apache's broker first",
            directory.options().root
        );
        return Err(Error::new(ErrorKind::Options, message));
    }
    match directory.list(&directory.options().root)?.iter().find(|name| name.starts_with("dledger-")) {
        Some(name) => refuse(directory.path(name), "a DLedger log, which is not supported"),
        None => Ok(()),
    }
}

fn find_unsupported_topic(directory: &Directory) -> Result<Option<(String, &'static str)>> {
    let document = Document::read(directory, directory.path("config/topics.json"))?;
    let topics: Topics = document.content().and_then(|content| json::from_slice(content).ok()).unwrap_or_default();
    for (name, Topic { attributes }) in topics.table {
        let attributes = attributes.unwrap_or_default();
        let kind = TOPIC_KINDS.iter().find(|(key, value, _)| attributes.get(*key).is_some_and(|it| it == value));
        if let Some((.., kind)) = kind {
            return Ok(Some((name, kind)));
        }
    }
    // The document may be lost, or behind the queues.
    let folder = directory.path("batchconsumequeue");
    for topic in directory.list(&folder)?.into_iter().filter(|name| !name.starts_with('.')) {
        if !directory.list(&folder.join(&topic))?.is_empty() {
            return Ok(Some((topic, "batch queues")));
        }
    }
    Ok(None)
}

/// One of these names alone could be a topic's.
fn is_rocksdb(names: &[String]) -> bool {
    ["CURRENT", "IDENTITY"].iter().all(|file| names.iter().any(|name| name == file))
}
