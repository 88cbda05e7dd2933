//! What the broker is at present.

use alloc::vec::Vec;

use super::Refusal;
use crate::broker::config::BrokerConfig;
use crate::wire::ResponseCode;

/// Without a controller it follows from the settings, never changes, and has the epoch 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoleState {
    /// It has no role yet, or is between two. It writes nothing, and does not register with the name servers.
    Fenced,
    /// Also a broker that stands alone.
    Master {
        epoch: u32,
    },
    Slave {
        id: u64,
        epoch: u32,
    },
}

/// A broker's place in its replica set, in controller mode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplicaStatus {
    /// Its permanent id, once the controller has given it one.
    pub id: Option<u64>,
    /// Whether it serves as the master.
    pub is_master: bool,
    /// The number of the last election that it has heard of, or 0.
    pub master_epoch: u32,
    /// Who has won that election, if anybody has.
    pub master_id: Option<u64>,
    /// The ids of the brokers that may be elected. A slave hears of a change only when it next asks.
    pub sync_state_set: Vec<u64>,
    /// The number of the last change to them.
    pub sync_state_set_epoch: u32,
    /// Where its log ends.
    pub log_end: u64,
    /// Consumers see the log up to here.
    pub confirm_offset: u64,
    /// On the master, the slaves that are connected.
    pub slaves: Vec<SlaveLag>,
    /// Whether the controller that leads has answered the last request.
    pub is_controller_reachable: bool,
    /// How often it has taken a role since its start.
    pub role_changes: u64,
    /// How many bytes it has cut off its log since its start.
    pub cut_bytes: u64,
}

/// How far one slave is behind its master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlaveLag {
    /// Its permanent id.
    pub id: u64,
    /// How many bytes of the log it lacks.
    pub lag_bytes: u64,
    /// Whether it is in the sync-state set.
    pub is_in_sync: bool,
}

impl RoleState {
    pub(crate) const UNCONFIRMED: &str =
        "the sync-state set has not confirmed this in time, so a failover may or may not undo it";
    pub(crate) const LOST: &str = "the broker ceased to be the master before its slaves had confirmed this";

    pub(crate) fn at_start(config: &BrokerConfig) -> Self {
        match config {
            _ if config.is_controller_mode() => Self::Fenced,
            _ if config.is_slave() => Self::Slave { id: config.replication.slave_id.into(), epoch: 0 },
            _ => Self::Master { epoch: 0 },
        }
    }

    pub(crate) fn is_master(self) -> bool {
        matches!(self, Self::Master { .. })
    }

    /// The id by which name servers and clients know the broker, and the epoch, unless it is fenced.
    pub(crate) fn public_id_and_epoch(self) -> Option<(i64, u32)> {
        match self {
            Self::Fenced => None,
            Self::Master { epoch } => Some((0, epoch)),
            Self::Slave { id, epoch } => Some((id.cast_signed(), epoch)),
        }
    }

    /// For work that was in hand when the role ended. The new master may have it, and only code 1 does not deny that.
    pub(crate) fn lost() -> Refusal {
        Refusal::error(Self::LOST)
    }

    /// Refuses with `code` what only a master serves.
    pub(crate) fn check_master(self, code: ResponseCode) -> Result<(), Refusal> {
        let remark = match self {
            Self::Master { .. } => return Ok(()),
            Self::Fenced => "this broker waits for its role from the controller",
            Self::Slave { epoch: 0, .. } => "this broker is a slave (brokerRole); ask its master",
            Self::Slave { .. } => "this broker is a slave; ask the name servers for the elected master",
        };
        Err(Refusal::new(code, remark))
    }
}
