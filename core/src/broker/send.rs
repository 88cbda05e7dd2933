//! Sends: the checks, the record or records that a send becomes, and its acknowledgement.
//!
//! This is the hot path. A plain send is encoded straight into the store's batch, and allocates nothing.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddr;

use super::delay::{TIMER_TOPIC, Wait};
use super::documents::Document;
use super::size_limits::SizeLimits;
use super::{Broker, FlushMode, Refusal, Role};
use crate::Instant;
use crate::message::name::{self, HALF_TOPIC};
use crate::message::{BatchEntry, DeliveryOptions, OffsetId, Properties, PropertiesBuf, Record, property};
use crate::remoting::{IncomingRequest, Responder, Response};
use crate::storage::Appended;
use crate::wire::commands::{SendRequest, SendResponse, Tagging};
use crate::wire::{Permissions, ResponseCode, SysFlag, TransactionState};

/// The most that a batch may grow to as records, each of which repeats the topic and the batch's properties.
const MAX_BATCH_RECORD_BYTES: usize = 32 << 20;

/// Buffers that every send uses and leaves for the next.
#[derive(Default)]
pub(super) struct Scratch {
    properties: PropertiesBuf,
    offset_ids: String,
}

/// What it takes to answer a send once it is stored.
#[derive(Clone, Copy)]
pub(super) struct Ack {
    pub(super) to: Responder,
    /// Whether the answer waits for the disk.
    pub(super) durable: bool,
    /// Whether it waits for a slave.
    pub(super) replicated: bool,
    /// The queue that the producer is told, also for a message that is parked elsewhere first.
    queue_id: u32,
    /// Whether its topic was not on disk yet, and so in no route.
    new_topic: bool,
    arrived: Instant,
}

/// Where an accepted send goes.
pub(super) struct Destination {
    pub(super) queue_id: u32,
    multi_tag: bool,
}

impl Broker {
    pub(super) fn send(&mut self, request: &IncomingRequest) -> Result<(), Refusal> {
        let header: SendRequest<'_> = request.frame.fields.parse()?;
        let destination = self.accept_send(&header, &request.frame.body)?;

        let mut properties = mem::take(&mut self.scratch.properties);
        properties.clear();
        // One pass finds the delivery options and copies what the record keeps.
        let sent = Properties::new(header.properties.unwrap_or_default()).iter();
        let delivery = DeliveryOptions::read(sent.inspect(|&(name, value)| {
            if name != property::WAIT && !is_stamp(name) {
                properties.push(name, value);
            }
        }));
        properties.push(property::CLUSTER, &self.config.cluster_name);
        // A 5.x consumer traces only messages that name their region.
        properties.push(property::REGION, &self.config.region);
        if !self.config.trace_on {
            properties.push(property::TRACE_ON, "false");
        }

        // An acknowledged message must not lie in a topic that a crash would forget.
        let new_topic = !self.topics.is_saved(header.topic);
        if new_topic {
            self.save_if_stale(&[Document::Topics]);
        }
        let durable = self.config.store.flush == FlushMode::Sync && !delivery.skips_store_wait || new_topic;
        let replicated = self.config.role() == Some(Role::SyncMaster) && !delivery.skips_store_wait;
        let (queue_id, arrived) = (destination.queue_id, self.now.monotonic);
        let ack = Ack { to: request.responder(), durable, replicated, queue_id, new_topic, arrived };
        let record = self.record_of(request, &header, &destination);
        let result = if header.batch == Some(true) {
            self.store_batch(ack, &header, record, &delivery, &properties)
        } else {
            self.store_single(ack, &header, record, &delivery, &mut properties)
        };
        self.scratch.properties = properties;
        result
    }

    /// The checks that sends and replies share. The topic is created if it may be.
    pub(super) fn accept_send(&mut self, header: &SendRequest<'_>, body: &[u8]) -> Result<Destination, Refusal> {
        self.check_room_to_append()?;
        let &SendRequest { topic, queue_id, .. } = header;
        if self.now.unix_ms < self.config.accept_sends_from_ms {
            return Err(Refusal::error("the broker takes no sends before its startAcceptSendRequestTimeStamp"));
        }
        name::check_topic(topic)?;
        if name::is_forbidden_topic(topic) || topic == TIMER_TOPIC {
            return Err(Refusal::forbidden(format_args!("only the broker itself writes to the topic {topic:?}")));
        }
        if header.sys_flag.contains(SysFlag::OF_BATCH) {
            return Err(Refusal::illegal("sysFlag marks the message as part of a batch queue; this broker has none"));
        }
        let limit = self.config.max_message_size;
        if body.len() > limit as usize {
            let size = body.len();
            return Err(Refusal::illegal(format_args!("the body has {size} bytes; maxMessageSize is {limit}")));
        }

        let config = match self.topics.get(topic) {
            Some(config) => config,
            None => {
                self.create_for_send(topic, header.template_topic, header.template_queue_count)?;
                self.topics.require(topic)?
            }
        };
        // Other topics rely on their routes alone, so that producers can drain off a broker without errors.
        if config.ordered && !self.allows(Permissions::WRITE) {
            return Err(Refusal::forbidden("the broker is read-only (brokerPermission)"));
        }
        let queue_count = config.read_count.max(config.write_count);
        let queue_id = match u32::try_from(queue_id) {
            Ok(id) if queue_id < queue_count => id,
            Err(_) if config.write_count > 0 => self.random.u32(config.write_queues()),
            _ => return Err(no_such_queue(topic, queue_id.into(), queue_count)),
        };
        Ok(Destination { queue_id, multi_tag: config.tagging == Tagging::Multiple })
    }

    /// The record that a send asks for, with its properties as sent.
    pub(super) fn record_of<'a>(
        &self,
        request: &'a IncomingRequest,
        header: &SendRequest<'a>,
        destination: &Destination,
    ) -> Record<'a> {
        Record {
            topic: header.topic,
            queue_id: destination.queue_id,
            queue_offset: 0,
            log_offset: 0,
            flag: header.flag,
            sys_flag: if destination.multi_tag { header.sys_flag | SysFlag::MULTI_TAG } else { header.sys_flag },
            born_ms: header.born_ms,
            // A socket that listens on both families shows an IPv4 peer as IPv6.
            born_host: SocketAddr::new(request.peer.ip().to_canonical(), request.peer.port()),
            store_ms: self.now.unix_ms,
            store_host: self.store_host,
            reconsume_times: header.reconsume_times.unwrap_or(0),
            half_log_offset: 0,
            body: &request.frame.body,
            properties: Properties::new(header.properties.unwrap_or_default()),
        }
    }

    pub(super) fn allows(&self, wanted: Permissions) -> bool {
        Permissions(self.config.permission.cast_signed()).contains(wanted)
    }

    /// Answers a send that is stored.
    pub(super) fn acknowledge(&mut self, ack: Ack, appended: Appended, code: ResponseCode) {
        if ack.new_topic {
            let ack = Ack { new_topic: false, ..ack };
            return self.when_routable(move |broker| broker.acknowledge(ack, appended, code));
        }
        self.stats.send_latencies.record(self.now.monotonic.duration_since(ack.arrived));
        let mut offset_ids = mem::take(&mut self.scratch.offset_ids);
        offset_ids.clear();
        for record in appended.records() {
            self.stats.messages_in += 1;
            self.stats.bytes_in += record.size() as u64;
            OffsetId { host: self.store_host, log_offset: record.log_offset() }.push_to(&mut offset_ids);
            offset_ids.push(',');
            for hook in &mut self.dispatch.hooks {
                if let Ok((record, _)) = Record::parse_unchecked(record.as_bytes()) {
                    hook.after_send(&record);
                }
            }
        }
        offset_ids.pop();
        self.answer_send(ack.to, code, &offset_ids, ack.queue_id, appended.first().queue_offset());
        self.scratch.offset_ids = offset_ids;
    }

    pub(super) fn answer_send(&mut self, to: Responder, code: ResponseCode, ids: &str, queue_id: u32, offset: u64) {
        let fields = SendResponse {
            offset_ids: ids,
            queue_id: queue_id.cast_signed(),
            queue_offset: offset.cast_signed(),
            region: Some(&self.config.region),
            trace_on: Some(self.config.trace_on),
            ..SendResponse::default()
        };
        let response = Response::new(code, "").with_fields(&fields);
        self.dispatch.context(self.now, &mut self.endpoint).respond(to, response);
    }

    fn store_single(
        &mut self,
        mut ack: Ack,
        header: &SendRequest<'_>,
        record: Record<'_>,
        delivery: &DeliveryOptions<'_>,
        properties: &mut PropertiesBuf,
    ) -> Result<(), Refusal> {
        let mut wait = self.wait_of(delivery)?;
        // A consumer that cannot send a message back sends it to its retry topic, properties and all.
        let is_half = delivery.transactional && !(record.reconsume_times > 0 && matches!(wait, Some(Wait::Level(_))));
        let dead_letter_topic = self.dead_letter_topic_for(ack.to, header)?;
        let mut record = Record { topic: dead_letter_topic.as_deref().unwrap_or(record.topic), ..record };
        if let Some(topic) = &dead_letter_topic {
            (record.queue_id, wait) = (0, None);
            ack.durable |= !self.topics.is_saved(topic);
            properties.remove(property::DELAY);
        }
        self.dispatch.before_send(header, record.body, properties)?;

        if delivery.transactional {
            record.sys_flag = record.sys_flag.with_transaction(TransactionState::None);
        }
        let is_half = is_half && dead_letter_topic.is_none();
        if is_half {
            self.accept_half(wait.is_some(), properties)?;
            park(&mut record, properties, HALF_TOPIC, 0);
        } else if let Some(wait) = wait {
            self.delay(wait, &mut record, properties);
        }
        SizeLimits::of(&self.config).check(header.topic, record.body, properties, is_half)?;
        self.journal.append_send(ack, |out| Record { properties: properties.view(), ..record }.encode(out));
        Ok(())
    }

    fn store_batch(
        &mut self,
        ack: Ack,
        header: &SendRequest<'_>,
        batch: Record<'_>,
        delivery: &DeliveryOptions<'_>,
        shared: &PropertiesBuf,
    ) -> Result<(), Refusal> {
        if batch.sys_flag.transaction() != TransactionState::None {
            return Err(Refusal::illegal("a batch cannot be transactional (sysFlag)"));
        }
        check_batchable(delivery, batch.topic)?;
        let size_limits = SizeLimits::of(&self.config);
        size_limits.check(batch.topic, &[], shared, false)?;
        // Any entry may be refused, so none goes to the journal before all are encoded.
        let mut records = Vec::with_capacity(2 * batch.body.len());
        let mut properties = PropertiesBuf::default();
        for (index, entry) in BatchEntry::parse_all(batch.body).enumerate() {
            let BatchEntry { flag, body, properties: own } = entry?;
            let max_count = self.config.max_batch_count;
            if index == max_count as usize || records.len() > MAX_BATCH_RECORD_BYTES {
                let limits =
                    format_args!("{max_count} messages (maxBatchCount) and {MAX_BATCH_RECORD_BYTES} bytes as stored");
                return Err(Refusal::illegal(format_args!("a batch is limited to {limits}")));
            }
            let text = own.to_text();
            let own = Properties::new(&*text);
            check_batchable(&DeliveryOptions::of(own).without_finished_wait(self.now.unix_ms), batch.topic)?;
            // A 5.x client gives the batch a unique key of its own, which must not hide those of its messages.
            properties.clear();
            properties.extend(own.iter().filter(|&(name, _)| !is_stamp(name)));
            let named: BTreeSet<_> = own.iter().map(|(name, _)| name).collect();
            properties.extend(shared.view().iter().filter(|&(name, _)| is_stamp(name) || !named.contains(name)));
            self.dispatch.before_send(header, body, &mut properties)?;
            size_limits.check(batch.topic, body, &properties, false)?;
            Record { flag, body, properties: properties.view(), ..batch }.encode(&mut records);
        }
        if records.is_empty() {
            return Err(Refusal::illegal("the batch is empty"));
        }
        self.journal.append_send(ack, |out| out.extend_from_slice(&records));
        Ok(())
    }
}

/// Diverts a record to a system queue, and notes in its properties where it was bound.
pub(super) fn park(record: &mut Record<'_>, properties: &mut PropertiesBuf, topic: &'static str, queue_id: u32) {
    properties.set(property::REAL_TOPIC, record.topic);
    properties.set(property::REAL_QUEUE_ID, itoa::Buffer::new().format(record.queue_id));
    (record.topic, record.queue_id) = (topic, queue_id);
}

/// A parked record, addressed to where it was bound, unless it names no queue that it may be delivered to.
pub(super) fn unpark(record: Record<'_>) -> Option<Record<'_>> {
    let topic = record.properties.get(property::REAL_TOPIC).filter(|topic| is_deliverable(topic))?;
    let queue_id = record.properties.get(property::REAL_QUEUE_ID)?.parse().ok()?;
    Some(Record { topic, queue_id, ..record })
}

/// Whether a parked record may go to `topic`. Apache 5 leaves retry topics with names as long as a group's.
pub(super) fn is_deliverable(topic: &str) -> bool {
    let check = if topic.starts_with(name::RETRY_PREFIX) { name::check_group } else { name::check_topic };
    check(topic).is_ok() && !name::is_forbidden_topic(topic)
}

pub(super) fn no_such_queue(topic: &str, id: i64, queue_count: i32) -> Refusal {
    Refusal::error(format_args!("the topic {topic:?} has {queue_count} queues on this broker, so none with id {id}"))
}

/// Whether a property is the broker's to set, whatever the producer says.
fn is_stamp(name: &str) -> bool {
    matches!(name, property::CLUSTER | property::REGION | property::TRACE_ON)
}

fn check_batchable(delivery: &DeliveryOptions<'_>, topic: &str) -> Result<(), Refusal> {
    match delivery.why_not_batchable(topic) {
        Some(bar) => Err(Refusal::illegal(format_args!("a batch cannot hold {bar}; send it alone"))),
        None => Ok(()),
    }
}
