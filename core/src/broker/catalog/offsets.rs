//! How far each group has consumed each queue, and how far each delay level has been delivered.

use alloc::string::String;
use alloc::vec::Vec;
use core::mem;

use serde::{Deserialize, Serialize};

use super::SharedMap;
use crate::broker::common::{Refusal, ScanPosition};
use crate::wire::commands::DataVersion;
use crate::wire::json::BareKeyMap;

/// The most offsets that clients may store.
const MAX_OFFSETS: usize = 1_000_000;

/// `consumerOffset.json`. A clone is a cheap snapshot, in which the two positions belong with the offsets.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Offsets {
    /// An Apache 5 slave fails on a master's document without it.
    #[serde(rename = "dataVersion")]
    version: DataVersion,
    /// By `topic@group`, then by queue. Apache stores whatever it is sent, so a negative one may have been loaded.
    #[serde(rename = "offsetTable")]
    table: SharedMap<BareKeyMap<i64, i64>>,
    /// Set from the first POP on. Apache's broker and earlier releases drop this when they save, which rightly voids the journal.
    #[serde(rename = "ogivePopJournal", skip_serializing_if = "Option::is_none")]
    journal: Option<JournalPosition>,
    /// They drop this too, and all cancellations are then read again.
    #[serde(rename = "ogiveCancellations", skip_serializing_if = "Option::is_none")]
    cancellations: Option<CancellationsPosition>,
    #[serde(skip)]
    count: usize,
    /// A buffer for a key of the table, since nearly every pull brings an offset to store.
    #[serde(skip)]
    key: String,
    #[serde(skip)]
    has_changed: bool,
}

/// The part of the journal of messages in flight that belongs with the offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JournalPosition {
    /// Where its last snapshot begins.
    pub(crate) start: u64,
    /// The records from here on are newer than the offsets.
    pub(crate) end: u64,
}

impl JournalPosition {
    /// The position from which a start reads none of the records before `end`.
    pub(crate) fn at(end: u64) -> Self {
        Self { start: end, end }
    }
}

/// Which cancellations the timers may still need, from these offsets of their queues on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CancellationsPosition {
    /// None before this offset.
    pub(crate) start: u64,
    /// All from this offset on.
    pub(crate) end: u64,
    /// In between, those for timers of this Unix second or a later one.
    pub(crate) first_second: i64,
}

/// `delayOffset.json`: the next position in the queue of each delay level.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LevelOffsets {
    #[serde(rename = "offsetTable")]
    by_level: BareKeyMap<u32, u64>,
    #[serde(skip)]
    has_changed: bool,
}

impl Offsets {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn get(&self, group: &str, topic: &str, queue_id: u32) -> Option<u64> {
        self.of(group, topic)(queue_id)
    }

    /// Looks up a group's offsets in one topic by queue id.
    pub(crate) fn of<'a>(&'a self, group: &str, topic: &str) -> impl Fn(u32) -> Option<u64> + use<'a> {
        let queues = self.table.get(&[topic, "@", group].concat());
        move |queue_id| (*queues?.get(&queue_id.into())?).try_into().ok()
    }

    pub(crate) fn journal(&self) -> Option<JournalPosition> {
        self.journal
    }

    pub(crate) fn set_journal(&mut self, position: JournalPosition) {
        self.has_changed |= self.journal.replace(position) != Some(position);
    }

    pub(crate) fn cancellations(&self) -> CancellationsPosition {
        self.cancellations.unwrap_or_default()
    }

    pub(crate) fn set_cancellations(&mut self, position: CancellationsPosition) {
        self.has_changed |= self.cancellations.replace(position) != Some(position);
    }

    /// Every group and topic for which there are offsets.
    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.table.iter().filter_map(|(key, _)| key.split_once('@')).map(|(topic, group)| (group, topic))
    }

    /// Every group that has offsets in `topic`.
    pub(crate) fn groups_of(&self, topic: &str) -> impl Iterator<Item = &str> {
        let prefix = [topic, "@"].concat();
        self.table.iter_from(&prefix).map_while(move |(key, _)| key.strip_prefix(&prefix))
    }

    /// Every group, topic, queue id and offset.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str, u32, u64)> {
        let tables = self.table.iter().filter_map(|(key, queues)| Some((key.split_once('@')?, queues)));
        tables.flat_map(|((topic, group), queues)| {
            queues
                .iter()
                .filter_map(move |(&id, &offset)| Some((group, topic, id.try_into().ok()?, offset.try_into().ok()?)))
        })
    }

    /// Shows `visit` one slice of [`iter`](Self::iter), and returns where the next one starts.
    pub(crate) fn scan(
        &self,
        from: &ScanPosition,
        mut visit: impl FnMut(&str, &str, u32, u64),
    ) -> Option<ScanPosition> {
        let entries = self.table.iter_from(from.name()).flat_map(|(key, queues)| {
            let queues = queues.range(i64::from(from.first_queue_id(key))..);
            queues.filter_map(move |(&id, &offset)| Some((key.as_str(), id.try_into().ok()?, offset)))
        });
        ScanPosition::after_slice(entries, |(key, id, offset)| {
            if let (Some((topic, group)), Ok(offset)) = (key.split_once('@'), offset.try_into()) {
                visit(group, topic, id, offset);
            }
        })
    }

    /// Refuses a client's offset that would be one too many.
    pub(super) fn check_room(&self, group: &str, topic: &str, queue_id: u32) -> Result<(), Refusal> {
        if self.count >= MAX_OFFSETS && self.get(group, topic, queue_id).is_none() {
            return Err(Refusal::error(format_args!("the broker has its limit of {MAX_OFFSETS} consumer offsets")));
        }
        Ok(())
    }

    pub(crate) fn set(&mut self, now_ms: i64, group: &str, topic: &str, queue_id: u32, offset: u64) {
        let offset = offset.cast_signed();
        self.key.clear();
        self.key.extend([topic, "@", group]);
        let before = if let Some(queues) = self.table.get_mut(&self.key) {
            queues.insert(queue_id.into(), offset)
        } else {
            self.table.insert(self.key.clone(), BareKeyMap([(queue_id.into(), offset)].into()));
            None
        };
        self.count += usize::from(before.is_none());
        if before != Some(offset) {
            self.note_change(now_ms);
        }
    }

    /// Forgets the offsets of each group and topic that `is_gone` picks.
    pub(crate) fn remove(&mut self, now_ms: i64, is_gone: impl Fn(&str, &str) -> bool) {
        let gone = self.pairs().filter(|&(group, topic)| is_gone(group, topic));
        let keys = gone.map(|(group, topic)| [topic, "@", group].concat()).collect();
        self.remove_keys(now_ms, keys);
    }

    pub(crate) fn remove_topic(&mut self, now_ms: i64, topic: &str) {
        let keys = self.groups_of(topic).map(|group| [topic, "@", group].concat()).collect();
        self.remove_keys(now_ms, keys);
    }

    fn remove_keys(&mut self, now_ms: i64, keys: Vec<String>) {
        for key in keys {
            self.count -= self.table.get(&key).map_or(0, |queues| queues.len());
            self.table.remove(&key);
        }
        self.note_change(now_ms);
    }

    /// After a repair has cut the log, an offset past its queue's end would skip the messages that come next. Moves
    /// each such offset back to the end, and returns whether there was one.
    pub(crate) fn clamp_to_end(&mut self, now_ms: i64, end_of: impl Fn(&str, u32) -> u64) -> bool {
        let ahead = self.iter().filter(|&(_, topic, queue_id, offset)| offset > end_of(topic, queue_id));
        let ahead: Vec<_> = ahead.map(|(group, topic, id, _)| (String::from(group), String::from(topic), id)).collect();
        for (group, topic, queue_id) in &ahead {
            self.set(now_ms, group, topic, *queue_id, end_of(topic, *queue_id));
        }
        !ahead.is_empty()
    }

    /// Completes a table that was just read.
    pub(super) fn counted(self) -> Self {
        Self { count: self.table.iter().map(|(_, queues)| queues.len()).sum(), ..self }
    }

    pub(super) fn adopt(&mut self, other: Self) {
        *self = Self { has_changed: true, ..other.counted() };
    }

    pub(super) fn take_change(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }

    fn note_change(&mut self, now_ms: i64) {
        self.version.advance(now_ms);
        self.has_changed = true;
    }
}

impl LevelOffsets {
    /// Levels count from 1.
    pub(crate) fn get(&self, level: u32) -> Option<u64> {
        self.by_level.get(&level).copied()
    }

    pub(crate) fn set(&mut self, level: u32, offset: u64) {
        self.by_level.insert(level, offset);
        self.has_changed = true;
    }

    pub(super) fn adopt(&mut self, other: Self) {
        *self = Self { has_changed: true, ..other };
    }

    pub(super) fn take_change(&mut self) -> bool {
        mem::take(&mut self.has_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_follows_what_is_set_and_removed() {
        let mut offsets = Offsets::default();
        for (group, queue_id, offset) in [("g", 0, 5), ("g", 0, 8), ("g", 0, 2), ("g", 1, 1), ("h", 0, 1)] {
            offsets.set(0, group, "T", queue_id, offset);
        }
        assert_eq!(offsets.count, 3);
        offsets.remove(0, |group, _| group == "g");
        assert_eq!((Vec::from_iter(offsets.iter()), offsets.count), ([("h", "T", 0, 1)].into(), 1));
        offsets.set(0, "h", "T2", 0, 1);
        offsets.remove_topic(0, "T");
        assert_eq!((Vec::from_iter(offsets.pairs()), offsets.count), ([("h", "T2")].into(), 1));
    }
}
