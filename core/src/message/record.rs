//! A message as a broker stores it, and as a pull returns it.

use alloc::string::ToString;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::{iter, str};

use bytes::{BufMut, Bytes};

use super::{DecompressError, Message, OffsetId, Properties, PropertiesBuf, SysFlag, decompress, name, property};
use crate::wire::EncodeError;

/// One stored record, as a view of its bytes. `Bytes::slice_ref` turns the body into an owned one without a copy.
///
/// Its fields are those of Apache's file format, which is fixed: what RocketMQ adds to a message goes into its
/// properties. To build one, start from [`Record::new`].
///
/// ```
/// use ogive_core::message::Record;
///
/// let record = Record { queue_offset: 7, ..Record::new("orders", b"2 coffees") };
/// let mut bytes = Vec::new();
/// record.try_encode(&mut bytes)?;
/// assert_eq!(Record::parse(&bytes)?.0, record);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// The topic under which it is stored.
    pub topic: &'a str,
    /// Its queue.
    pub queue_id: u32,
    /// Its position in that queue.
    pub queue_offset: u64,
    /// Its position in the commit log.
    pub log_offset: u64,
    /// The application's own flag.
    pub flag: i32,
    /// Compression and transaction state. Its IPv6 bits say which of the hosts are IPv6.
    pub sys_flag: SysFlag,
    /// When the producer sent it, in Unix milliseconds.
    pub born_ms: i64,
    /// The producer's end of the connection.
    pub born_host: SocketAddr,
    /// When the broker stored it, in Unix milliseconds.
    pub store_ms: i64,
    /// The broker's advertised address.
    pub store_host: SocketAddr,
    /// How often consumers have sent it back.
    pub reconsume_times: i32,
    /// For a committed transaction, the half message's position in the log; otherwise 0.
    pub half_log_offset: u64,
    /// The body, still compressed if it was sent so.
    pub body: &'a [u8],
    /// At most [`MAX_PROPERTIES_BYTES`](super::MAX_PROPERTIES_BYTES) of them.
    pub properties: Properties<'a>,
}

impl<'a> Record<'a> {
    /// The magic number that follows the size of every record that 4.x can read.
    pub const MAGIC: u32 = 0xDAA3_20A7;
    /// The magic number of a 5.x record whose topic is longer than 127 bytes.
    pub(crate) const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;
    /// The size of a record with IPv4 hosts and no topic, body or properties.
    pub(crate) const MIN_BYTES: usize = 91;

    /// A record in queue 0 of `topic`, with no properties. Every number in it is 0, and both hosts are `0.0.0.0:0`.
    pub fn new(topic: &'a str, body: &'a [u8]) -> Self {
        let no_host = SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0));
        Self {
            topic,
            queue_id: 0,
            queue_offset: 0,
            log_offset: 0,
            flag: 0,
            sys_flag: SysFlag::default(),
            born_ms: 0,
            born_host: no_host,
            store_ms: 0,
            store_host: no_host,
            reconsume_times: 0,
            half_log_offset: 0,
            body,
            properties: Properties::default(),
        }
    }

    /// Reads the record at the start of `input` and checks its body's CRC. Returns it with the bytes that follow.
    pub fn parse(input: &'a [u8]) -> Result<(Self, &'a [u8]), RecordError> {
        let (record, crc, rest) = Self::parse_with_crc(input)?;
        Ok((record.check_crc(crc)?, rest))
    }

    /// Like [`parse`](Self::parse), but does not check the CRC, so its cost does not grow with the body.
    pub fn parse_unchecked(input: &'a [u8]) -> Result<(Self, &'a [u8]), RecordError> {
        Self::parse_with_crc(input).map(|(record, _, rest)| (record, rest))
    }

    /// Reads a run of records, such as the body of a pull's response. It goes on after a record whose body fails
    /// its checksum. Any other error hides where the next record starts, and ends the run.
    pub fn parse_all(mut input: &'a [u8]) -> impl Iterator<Item = Result<Self, RecordError>> {
        iter::from_fn(move || {
            let parsed = (!input.is_empty()).then(|| Self::parse_with_crc(input))?;
            input = parsed.map_or(&[], |(_, _, rest)| rest);
            Some(parsed.and_then(|(record, crc, _)| record.check_crc(crc)))
        })
    }

    /// The id that names this copy of the message.
    pub fn offset_id(&self) -> OffsetId {
        OffsetId { host: self.store_host, log_offset: self.log_offset }
    }

    /// A copy as a [`Message`], with a body that is decompressed to at most `limit_bytes`.
    pub fn to_message(&self, limit_bytes: usize) -> Result<Message, DecompressError> {
        let body = decompress(Bytes::copy_from_slice(self.body), self.sys_flag, limit_bytes)?;
        Ok(Message::received(self.topic, body, self.flag, self.properties))
    }

    /// The properties of a copy for a retry or dead-letter topic, which say where the message came from.
    pub(crate) fn properties_for_retry(&self) -> PropertiesBuf {
        let mut properties = PropertiesBuf::from(self.properties);
        // Outside those topics, an application has copied these properties from another message, so they are replaced.
        let is_copy = self.topic.starts_with(name::RETRY_PREFIX) || self.topic.starts_with(name::DEAD_LETTER_PREFIX);
        let id = self.offset_id().to_string();
        for (name, value) in [(property::RETRY_TOPIC, self.topic), (property::ORIGIN_MESSAGE_ID, &id)] {
            if !is_copy || self.properties.get(name).is_none() {
                properties.set(name, value);
            }
        }
        properties
    }

    /// How many bytes [`try_encode`](Self::try_encode) writes.
    pub fn encoded_len(&self) -> usize {
        let hosts = 12 * (usize::from(self.born_host.is_ipv6()) + usize::from(self.store_host.is_ipv6()));
        let topic = self.topic.len() + usize::from(self.has_long_topic());
        Self::MIN_BYTES + hosts + self.body.len() + topic + self.properties.as_bytes().len()
    }

    /// Appends the record to `out`.
    ///
    /// # Errors
    ///
    /// If the record is outside the [domain](crate::wire#what-survives-encoding), or `out` has no room for it.
    /// Nothing is written then.
    pub fn try_encode(&self, out: &mut impl BufMut) -> Result<(), EncodeError> {
        self.check_encodable()?;
        EncodeError::check_length("the record", self.encoded_len(), out.remaining_mut())?;
        self.encode(out);
        Ok(())
    }

    pub(crate) fn check_encodable(&self) -> Result<(), EncodeError> {
        check_host("born_host", self.born_host, self.sys_flag.contains(SysFlag::BORN_HOST_V6))?;
        check_host("store_host", self.store_host, self.sys_flag.contains(SysFlag::STORE_HOST_V6))?;
        self.properties.check_length()?;
        // Java reads every length as a signed number.
        EncodeError::check_length("the topic", self.topic.len(), i16::MAX as usize)?;
        EncodeError::check_length("the record", self.encoded_len(), i32::MAX as usize)
    }

    /// Appends a record that is known to be within the limits. The IPv6 bits are written from the hosts.
    pub(crate) fn encode(&self, out: &mut impl BufMut) {
        let sys_flag = self.sys_flag.with(SysFlag::BORN_HOST_V6, self.born_host.is_ipv6());
        out.put_u32(self.encoded_len() as u32);
        out.put_u32(if self.has_long_topic() { Self::LONG_TOPIC_MAGIC } else { Self::MAGIC });
        out.put_u32(body_crc(self.body));
        out.put_u32(self.queue_id);
        out.put_i32(self.flag);
        out.put_u64(self.queue_offset);
        out.put_u64(self.log_offset);
        out.put_i32(sys_flag.with(SysFlag::STORE_HOST_V6, self.store_host.is_ipv6()).0);
        out.put_i64(self.born_ms);
        put_host(self.born_host, out);
        out.put_i64(self.store_ms);
        put_host(self.store_host, out);
        out.put_i32(self.reconsume_times);
        out.put_u64(self.half_log_offset);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        if self.has_long_topic() {
            out.put_u16(self.topic.len() as u16);
        } else {
            out.put_u8(self.topic.len() as u8);
        }
        out.put_slice(self.topic.as_bytes());
        out.put_u16(self.properties.as_bytes().len() as u16);
        out.put_slice(self.properties.as_bytes());
    }

    fn check_crc(self, crc: u32) -> Result<Self, RecordError> {
        if crc == body_crc(self.body) { Ok(self) } else { Err(RecordError::Checksum) }
    }

    fn has_long_topic(&self) -> bool {
        self.topic.len() > i8::MAX as usize
    }

    fn parse_with_crc(input: &'a [u8]) -> Result<(Self, u32, &'a [u8]), RecordError> {
        let mut start = Cursor(input);
        let ((size, magic), crc) = start.u32().zip(start.u32()).zip(start.u32()).ok_or(RecordError::Truncated)?;
        if ![Self::MAGIC, Self::LONG_TOPIC_MAGIC].contains(&magic) {
            return Err(RecordError::Magic(magic));
        }
        let (bytes, rest) = input.split_at_checked(size as usize).ok_or(RecordError::Truncated)?;
        let record = bytes.get(12..).and_then(|after_crc| Self::fields(Cursor(after_crc), magic));
        Ok((record.ok_or(RecordError::Malformed)?, crc, rest))
    }

    /// Reads the fields after the CRC, which must take all of `input`.
    #[inline]
    fn fields(mut input: Cursor<'a>, magic: u32) -> Option<Self> {
        let queue_id = input.u32()?;
        let flag = input.u32()?.cast_signed();
        let queue_offset = input.u64()?;
        let log_offset = input.u64()?;
        let sys_flag = SysFlag(input.u32()?.cast_signed());
        let born_ms = input.u64()?.cast_signed();
        let born_host = input.host(sys_flag.contains(SysFlag::BORN_HOST_V6))?;
        let store_ms = input.u64()?.cast_signed();
        let store_host = input.host(sys_flag.contains(SysFlag::STORE_HOST_V6))?;
        let reconsume_times = input.u32()?.cast_signed();
        let half_log_offset = input.u64()?;
        let body = input.length_prefixed::<4>()?;
        let topic = if magic == Self::MAGIC { input.length_prefixed::<1>()? } else { input.length_prefixed::<2>()? };
        let topic = str::from_utf8(topic).ok()?;
        let properties = Properties::new(input.length_prefixed::<2>()?);
        input.0.is_empty().then_some(Self {
            topic,
            queue_id,
            queue_offset,
            log_offset,
            flag,
            sys_flag,
            born_ms,
            born_host,
            store_ms,
            store_host,
            reconsume_times,
            half_log_offset,
            body,
            properties,
        })
    }
}

/// The bytes of a record that are still to be read. Every consumed message is parsed several times, so this does without
/// nom's combinators.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    fn host(&mut self, is_ipv6: bool) -> Option<SocketAddr> {
        let ip: IpAddr = if is_ipv6 { self.array::<16>()?.into() } else { self.array::<4>()?.into() };
        Some(SocketAddr::new(ip, self.u32()?.try_into().ok()?))
    }

    #[inline]
    fn length_prefixed<const WIDTH: usize>(&mut self) -> Option<&'a [u8]> {
        let length = self.array::<WIDTH>()?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.0.split_off(..length)
    }
}

/// Why bytes are not a [`Record`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The input ends before the record does.
    #[error("the record is cut short")]
    Truncated,
    /// The second word is not one of the two magic numbers.
    #[error("a record cannot have the magic number {0:#010X}")]
    Magic(u32),
    /// The lengths do not add up to the size, or the topic or a port is impossible.
    #[error("the record's fields do not fit its size")]
    Malformed,
    /// The body is not the one that was stored.
    #[error("the record's body does not match its checksum")]
    Checksum,
}

fn body_crc(body: &[u8]) -> u32 {
    crc32fast::hash(body) & 0x7FFF_FFFF
}

fn check_host(name: &str, host: SocketAddr, has_ipv6_bit: bool) -> Result<(), EncodeError> {
    if host.is_ipv6() != has_ipv6_bit {
        return Err(EncodeError::value(name, "its IPv6 bit in sys_flag must be set exactly if it is an IPv6 address"));
    }
    if host != SocketAddr::new(host.ip(), host.port()) {
        return Err(EncodeError::value(name, "a record has no room for a scope id or a flow label"));
    }
    Ok(())
}

fn put_host(host: SocketAddr, out: &mut impl BufMut) {
    match host.ip() {
        IpAddr::V4(ip) => out.put_slice(&ip.octets()),
        IpAddr::V6(ip) => out.put_slice(&ip.octets()),
    }
    out.put_u32(host.port().into());
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_record_survives_encoding_and_its_damage_is_seen(
            topic in "[a-z%]{1,255}",
            body in prop::collection::vec(any::<u8>(), 1..64),
            properties in any::<Vec<u8>>(),
            (born_ip, store_ip, port) in any::<(IpAddr, IpAddr, u16)>(),
            (offset, time, flag) in any::<(u64, i64, i32)>(),
        ) {
            let sys_flag = SysFlag::COMPRESSED.with(SysFlag::BORN_HOST_V6, born_ip.is_ipv6());
            let record = Record {
                topic: &topic,
                queue_id: port.into(),
                queue_offset: offset / 2,
                log_offset: offset,
                flag,
                sys_flag: sys_flag.with(SysFlag::STORE_HOST_V6, store_ip.is_ipv6()),
                born_ms: time,
                born_host: SocketAddr::new(born_ip, port),
                store_ms: !time,
                store_host: SocketAddr::new(store_ip, !port),
                reconsume_times: !flag,
                half_log_offset: offset / 3,
                body: &body,
                properties: Properties::new(&properties),
            };
            let mut bytes = Vec::new();
            record.encode(&mut bytes);
            prop_assert_eq!(bytes.len(), record.encoded_len());
            prop_assert_eq!(Record::parse(&bytes), Ok((record, &[][..])));
            prop_assert_eq!(Record::parse(&bytes[..bytes.len() - 1]), Err(RecordError::Truncated));

            let body_end = bytes.len() - properties.len() - 2 - topic.len() - 1 - usize::from(topic.len() > 127);
            bytes[body_end - 1] ^= 1;
            prop_assert_eq!(Record::parse(&bytes), Err(RecordError::Checksum));

            record.encode(&mut bytes);
            prop_assert!(Record::parse_all(&bytes).eq([Err(RecordError::Checksum), Ok(record)]));
        }
    }
}
