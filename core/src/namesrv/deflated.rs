//! The registration of a broker that has `compressedRegister` on.
//!
//! It is a zlib stream of: the data version as JSON, the number of topics, and one line for each. Every piece of text
//! has a 4-byte length before it. What follows the topics is of no use here.

use alloc::string::{String, ToString};

use bytes::Bytes;
use nom::Parser;
use nom::multi::{fold_many_m_n, length_data};
use nom::number::complete::be_u32;

use crate::message::{SysFlag, decompress};
use crate::wire::commands::{TopicConfig, TopicTable};
use crate::wire::{Permissions, json};

const MAX_INFLATED_BYTES: usize = 64 << 20;

/// Apache 5.3 says `compressed=false` whatever it sends. Java's zlib streams start with this byte, and no JSON does.
pub(super) fn is_zlib(body: &[u8]) -> bool {
    body.starts_with(&[0x78])
}

pub(super) fn parse(body: Bytes) -> Result<TopicTable, String> {
    let inflated = decompress(body, SysFlag::COMPRESSED, MAX_INFLATED_BYTES).map_err(|error| error.to_string())?;
    let table = |input| {
        let (input, (version, count)) = (length_data(be_u32).map_res(json::from_slice), be_u32).parse(input)?;
        let empty = || TopicTable { version, ..TopicTable::default() };
        let add = |mut table: TopicTable, topic: TopicConfig| {
            table.topics.insert(topic.name.clone(), topic);
            table
        };
        fold_many_m_n(count as usize, count as usize, length_data(be_u32).map_opt(topic), empty, add).parse(input)
    };
    let (_, table) = table(&inflated[..]).map_err(|_: nom::Err<()>| "the compressed list of topics is malformed")?;
    Ok(table)
}

/// Reads `name read-queues write-queues permissions`, and ignores what follows.
fn topic(line: &[u8]) -> Option<TopicConfig> {
    let line = String::from_utf8_lossy(line);
    let mut words = line.split(' ');
    let name = words.next()?;
    let mut number = || words.next()?.parse().ok();
    let read_count = number()?;
    let write_count = number()?;
    let permissions = number()?;
    Some(TopicConfig { read_count, ..TopicConfig::new(name, write_count, Permissions(permissions)) })
}
