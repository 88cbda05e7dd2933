//! Damage costs only what is damaged. The other checkers excuse the records that are marked here, and no others.

use std::path::PathBuf;

use super::Checker;
use super::log::{Log, Stored};
use crate::random::Random;
use ogive_sim::network::NodeId;

/// How many of the newest records are the likely victims. They are the ones that someone has yet to read.
const RECENT: usize = 8;

impl Checker {
    /// Picks a record and marks it. Returns its file, a position there, and the bits to flip.
    pub(crate) fn damage_record(&mut self, broker: NodeId, random: &mut Random) -> Option<(PathBuf, u64, u8)> {
        let Log { records, settings, .. } = self.logs.get_mut(&broker).expect("it is a broker");
        let first = if random.percent(70) { records.len().saturating_sub(RECENT) } else { 0 };
        let sound: Vec<_> = records[first..].iter_mut().filter(|stored| !stored.is_damaged()).collect();
        let stored = random.choice(sound)?;
        let field = random.pick(stored.checked_fields());
        let (position, bits) = (random.usize(field), random.u8(1..));
        self.report.trace(format_args!("has byte {position} of {} flipped by {bits:#04x}", **stored));
        self.report.count("damage: flipped bytes");
        stored.damage(position, bits);
        let (file, position) = settings.files.locate(stored.log_offset + position as u64);
        self.may_repeat_delays(broker);
        Some((file, position, bits))
    }

    /// A broker has reported a bad record, perhaps with the topic, queue and offset under which it looked for it.
    pub(crate) fn check_bad_record(&self, broker: NodeId, log_offset: u64, position: Option<(&str, u32, u64)>) {
        let is_meant = |stored: &Stored| match position {
            Some(position) => (stored.topic(), stored.queue.1, stored.queue_offset) == position,
            None => stored.log_offset == log_offset,
        };
        let sound =
            self.logs[&self.broker_of(broker)].records.iter().find(|stored| is_meant(stored) && !stored.is_damaged());
        assert!(sound.is_none(), "damage: the sound record at {position:?}, {log_offset} is reported as bad");
        self.report.count("damage: reports");
    }
}

impl Log {
    /// Whether any record of a message is damaged, so that it may never arrive.
    pub(super) fn has_damaged(&self, number: i32) -> bool {
        self.copies(number).any(|copy| copy.is_damaged())
    }
}
