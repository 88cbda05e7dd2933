//! The saved positions in the half and op queues before which no transaction is open.

use super::table::Table;
use crate::Now;
use crate::broker::catalog::Catalog;
use crate::broker::work::Log;
use crate::message::name::{HALF_OP_TOPIC, HALF_TOPIC};

/// The group whose offsets are the cursors for the newest copies, on Apache too.
const NEWEST_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// The group whose offsets are the cursors for the first copies, which are read only if a later one is damaged.
const FIRST_GROUP: &str = "CID_RMQ_SYS_TRANS_FIRST";

/// A position in each of the two queues.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursors {
    pub(super) half: u64,
    pub(super) op: u64,
}

impl Cursors {
    /// Where reading must begin to meet the newest copy of every open transaction.
    pub(super) fn of_newest(catalog: &Catalog, log: &Log) -> Self {
        Self::saved(catalog, log, NEWEST_GROUP)
    }

    /// Where it must begin to meet the first copy of each.
    pub(super) fn of_first(catalog: &Catalog, log: &Log) -> Self {
        let (first, newest) = (Self::saved(catalog, log, FIRST_GROUP), Self::of_newest(catalog, log));
        Self { half: first.half.min(newest.half), op: first.op.min(newest.op) }
    }

    pub(super) fn at_end(log: &Log) -> Self {
        Self { half: log.queues().bounds(HALF_TOPIC, 0).max, op: log.queues().bounds(HALF_OP_TOPIC, 0).max }
    }

    fn saved(catalog: &Catalog, log: &Log, group: &str) -> Self {
        let saved = |topic| {
            let bounds = log.queues().bounds(topic, 0);
            catalog.offsets.get(group, topic, 0).unwrap_or(0).min(bounds.max).max(bounds.min)
        };
        Self { half: saved(HALF_TOPIC), op: saved(HALF_OP_TOPIC) }
    }
}

/// Moves both pairs of cursors up to the oldest transaction in `table`.
pub(super) fn commit(now: Now, catalog: &mut Catalog, log: &Log, table: &Table) {
    let end = Cursors::at_end(log);
    if end.half == 0 {
        return;
    }
    let newest =
        table.iter().map(|(_, open)| Cursors { half: open.newest, op: open.op_floor }).min_by_key(|it| it.half);
    let first = table.iter().next().map(|(id, open)| Cursors { half: id, op: open.first_op_floor });
    for (group, oldest) in [(NEWEST_GROUP, newest), (FIRST_GROUP, first)] {
        let Cursors { half, op } = oldest.unwrap_or(end);
        catalog.offsets.set(now.unix_ms, group, HALF_TOPIC, 0, half);
        catalog.offsets.set(now.unix_ms, group, HALF_OP_TOPIC, 0, op);
    }
}
