//! The records that a batch of messages becomes.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::Produce;
use super::send::{Accepted, is_set_by_broker};
use super::size_limits::SizeLimits;
use crate::broker::common::{Refusal, ReplyTo};
use crate::broker::work::Ack;
use crate::message::{BatchEntry, DeliveryOptions, PropertiesBuf, Record, text_properties};
use crate::wire::TransactionState;

/// The most that a batch may grow to as records, each of which repeats the topic and the batch's properties.
const MAX_BATCH_RECORD_BYTES: usize = 32 << 20;

impl Produce<'_> {
    /// Appends every entry of a batch, or none. `options` and `shared` are from the request's own properties.
    pub(super) fn store_batch(
        &mut self,
        to: Option<ReplyTo>,
        &Accepted { message, record: batch }: &Accepted<'_>,
        options: &DeliveryOptions<'_>,
        shared: &PropertiesBuf,
    ) -> Result<(), Refusal> {
        if batch.sys_flag.transaction() != TransactionState::None {
            return Err(Refusal::illegal("a batch cannot be transactional (sysFlag)"));
        }
        check_batchable(options, batch.topic)?;
        let size_limits = SizeLimits::of(&self.env.config);
        size_limits.check(batch.topic, &[], shared, false)?;
        let mut shared = SharedProperties::new(shared);
        // Any entry may be refused, so none goes to the log before all are encoded.
        let mut records = Vec::with_capacity(2 * batch.body.len());
        let mut properties = PropertiesBuf::default();
        let mut message_count = 0;
        for entry in BatchEntry::parse_all(batch.body) {
            let BatchEntry { flag, body, properties: own } = entry?;
            let max_count = self.env.config.max_batch_count;
            if message_count == max_count || records.len() > MAX_BATCH_RECORD_BYTES {
                let limits =
                    format_args!("{max_count} messages (maxBatchCount) and {MAX_BATCH_RECORD_BYTES} bytes as stored");
                return Err(Refusal::illegal(format_args!("a batch is limited to {limits}")));
            }
            let own = own.to_text();
            let own_options = shared.merge(&own, &mut properties);
            check_batchable(&own_options.without_finished_wait(self.env.now.unix_ms), batch.topic)?;
            self.run_hooks(message, body, &mut properties)?;
            size_limits.check(batch.topic, body, &properties, false)?;
            Record { flag, body, properties: properties.view(), ..batch }.encode(&mut records);
            message_count += 1;
        }
        if message_count == 0 {
            return Err(Refusal::illegal("the batch is empty"));
        }
        let ack = Ack { message_count, ..self.new_ack(to, &batch, options) };
        self.append(ack, |out| out.extend_from_slice(&records))
    }
}

/// The properties that every entry of a batch gets, taken apart once.
struct SharedProperties<'a> {
    /// In the order sent.
    pairs: Vec<SharedPair<'a>>,
    /// The position of each name in `pairs`.
    positions: BTreeMap<&'a str, usize>,
}

struct SharedPair<'a> {
    name: &'a str,
    value: &'a str,
    /// Whether the entry that is being merged has a value of its own.
    is_replaced: bool,
}

impl<'a> SharedProperties<'a> {
    fn new(properties: &'a PropertiesBuf) -> Self {
        let (mut pairs, mut positions) = (Vec::new(), BTreeMap::new());
        for (name, value) in properties.iter() {
            let pair = SharedPair { name, value, is_replaced: false };
            // Of two with one name, the last counts.
            let position = *positions.entry(name).or_insert(pairs.len());
            match pairs.get_mut(position) {
                Some(earlier) => *earlier = pair,
                None => pairs.push(pair),
            }
        }
        Self { pairs, positions }
    }

    /// Fills `merged` with the properties of one entry, and returns what its `own` ask for. A 5.x client gives the batch
    /// a unique key, which must not hide those of its messages, so an entry's own properties win.
    fn merge<'e>(&mut self, own: &'e str, merged: &mut PropertiesBuf) -> DeliveryOptions<'e> {
        merged.clear();
        let options = DeliveryOptions::read(text_properties(own).inspect(|&(name, value)| {
            if !is_set_by_broker(name) {
                merged.push(name, value);
                if let Some(&position) = self.positions.get(name) {
                    self.pairs[position].is_replaced = true;
                }
            }
        }));
        for SharedPair { name, value, is_replaced } in &mut self.pairs {
            if !core::mem::take(is_replaced) {
                merged.push(name, value);
            }
        }
        options
    }
}

fn check_batchable(options: &DeliveryOptions<'_>, topic: &str) -> Result<(), Refusal> {
    match options.why_not_batchable(topic) {
        Some(what) => Err(Refusal::illegal(format_args!("a batch cannot hold {what}; send it alone"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_replaces_a_shared_property_only_for_itself() {
        let shared = PropertiesBuf::from_iter([("a", "old"), ("b", "shared"), ("a", "shared"), ("CLUSTER", "ours")]);
        let mut shared = SharedProperties::new(&shared);
        let mut merged = PropertiesBuf::default();
        shared.merge("a\u{1}own\u{2}CLUSTER\u{1}theirs", &mut merged);
        assert_eq!(Vec::from_iter(merged.iter()), [("a", "own"), ("b", "shared"), ("CLUSTER", "ours")]);
        shared.merge("", &mut merged);
        assert_eq!(Vec::from_iter(merged.iter()), [("a", "shared"), ("b", "shared"), ("CLUSTER", "ours")]);
    }
}
