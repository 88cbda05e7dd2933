//! What a slave concludes from its epochs and its master's.

use super::epochs::{Epoch, Epochs};
use super::fault::Fault;
use super::frames::MasterHello;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Agreement {
    /// The slave's log goes on past this offset with records that the master does not have.
    CutAt(u64),
    /// As far as the epochs tell, the slave's log is the start of the master's. Only with an epoch in `common` is the
    /// master's known to be the right one, should they differ after all.
    Follow { common: Option<Epoch> },
}

impl Agreement {
    /// For a slave whose log ends at `log_end`, and none of whose `own` epochs starts past that.
    pub(super) fn find(own: &Epochs, log_end: u64, master: &MasterHello) -> Result<Self, Fault> {
        let (first, last) = master.epochs.first().zip(master.epochs.last()).ok_or(Fault::NoEpochs)?;
        let common = own.newest_common(&master.epochs);
        if log_end == 0 {
            return Ok(Self::Follow { common });
        }
        // Apache's master records no epoch that starts where its last one does, so it may be in a later one than it says.
        if let Some(newer) = own.last().filter(|own| own.number > last.number && own.start != last.start) {
            return Err(Fault::Deposed { master: last.number, slave: newer.number });
        }
        let shared_end = match common {
            Some(common) => own.end_of(common, log_end).min(master.epochs.end_of(common, master.log_end)),
            None if precedes(own, first) => first.start,
            None => log_end,
        };
        if shared_end < log_end {
            Ok(Self::CutAt(shared_end))
        } else if log_end > master.log_end {
            Err(Fault::Unrelated(master.log_end))
        } else if log_end < master.lowest_offset {
            Err(Fault::BeforeFirstEpoch { slave_end: log_end, first_start: master.lowest_offset })
        } else {
            Ok(Self::Follow { common })
        }
    }
}

/// Whether all that the slave has from the start of `epoch` on was written in an older epoch, which that has replaced.
/// Records from before the slave's first epoch were not, and may be the only copy of a classic broker's log.
fn precedes(own: &Epochs, epoch: Epoch) -> bool {
    own.first().zip(own.last()).is_some_and(|(first, last)| first.start <= epoch.start && last.number < epoch.number)
}
