//! The requests that go to the controller that leads, and its answers.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::sync::Arc;

use super::identity::Claim;
use crate::broker::config::BrokerConfig;
use crate::remoting::Request;
use crate::wire::commands::{
    AlterSyncStateSetRequest, ClaimBrokerIdRequest, ElectMasterRequest, ElectedMaster, RegisterReplicaRequest,
    ReplicaSetRequest, SyncStateSet,
};
use crate::wire::{Frame, RequestCode as Code, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Call {
    NextId,
    ClaimId(Claim),
    Register {
        id: u64,
    },
    /// Asks who is master. Only its answer changes the broker's role.
    Poll,
    /// Asks for an election, if there is no master.
    Elect {
        id: u64,
    },
    /// Asks that the broker `to` be elected in the master's place.
    HandOver {
        to: u64,
    },
    AlterSet {
        id: u64,
        members: BTreeSet<u64>,
    },
}

/// The outcome of the last election, with the sync-state set as it has become since.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Election {
    pub(super) epoch: u32,
    /// The winner's id and address.
    pub(super) master: Option<(u64, Arc<str>)>,
    pub(super) set: SyncStateSet,
}

impl Call {
    pub(super) fn request(&self, config: &BrokerConfig, election: &Election) -> Request {
        let BrokerConfig { cluster_name: cluster, name, .. } = config;
        let replica_set = ReplicaSetRequest { cluster: Some(cluster), name };
        let elect = |id: u64, designated| {
            let header = ElectMasterRequest { cluster, name, id: id.cast_signed(), designated };
            Request::new(Code::CONTROLLER_ELECT_MASTER, &header)
        };
        match *self {
            Self::NextId => Request::new(Code::CONTROLLER_GET_NEXT_BROKER_ID, &replica_set),
            Self::ClaimId(Claim { id, ref check_code }) => {
                Request::new(Code::CONTROLLER_APPLY_BROKER_ID, &ClaimBrokerIdRequest { cluster, name, id, check_code })
            }
            Self::Register { id } => {
                let address = &config.advertised_address();
                Request::new(Code::CONTROLLER_REGISTER_BROKER, &RegisterReplicaRequest { cluster, name, id, address })
            }
            Self::Poll => Request::new(Code::CONTROLLER_GET_REPLICA_INFO, &replica_set),
            Self::Elect { id } => elect(id, false),
            Self::HandOver { to } => elect(to, true),
            Self::AlterSet { id, ref members } => {
                let header = AlterSyncStateSetRequest { name, master_id: id, master_epoch: election.epoch };
                let body = SyncStateSet { members: members.clone(), epoch: election.set.epoch };
                Request::new(Code::CONTROLLER_ALTER_SYNC_STATE_SET, &header).with_body(json::to_vec(&body))
            }
        }
    }
}

impl Election {
    /// Reads the answer to [`Call::Poll`].
    pub(super) fn read(response: &Frame) -> Result<Self, String> {
        let ElectedMaster { id, address, epoch, .. } = response.fields.parse().map_err(|error| error.to_string())?;
        let epoch = epoch.filter(|&epoch| i32::try_from(epoch).is_ok()).ok_or("its answer has no masterEpoch")?;
        Ok(Self { epoch, master: id.zip(address.map(Arc::from)), set: read_set(response)? })
    }

    pub(super) fn master_id(&self) -> Option<u64> {
        self.master.as_ref().map(|&(id, _)| id)
    }
}

pub(super) fn read_set(response: &Frame) -> Result<SyncStateSet, String> {
    json::from_slice(&response.body).map_err(|error| error.to_string())
}
