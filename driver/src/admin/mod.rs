//! Administration: topics, groups, offsets, the cluster's state and single messages.

mod messages;

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, mem};

pub use messages::{DeadLetter, DeadLetterCounts, DeadLetterFilter, FoundMessage, MessageQuery, Paged};
pub use ogive_core::admin::{
    AdminConfig, AdminError, AdminErrorKind, BrokerFigures, BrokerSettings, BrokerStatus, Check, GroupChange,
    GroupDeletion, GroupDetails, GroupOnBroker, GroupUpdate, Handover, LagReport, Listed, MasterChange, Member,
    NewGroup, NewTopic, OffsetReset, QueueLag, QueueReport, QueueReset, QueueState, Rates, Replica, ReplicaSet,
    ReplicaSetQuery, ReplicaSetState, ResetTo, Retries, SettingChange, SettingsUpdate, Stage, SubscriptionConflict,
    TopicChange, TopicDeletion, TopicDetails, TopicOnBroker, TopicUpdate, Verdict,
};
use ogive_core::admin::{Finished, Operation, OperationId};
pub use ogive_core::route::ConfigError;
pub use ogive_core::wire::commands::TopicType;
use ogive_core::{Machine, Now};

use crate::engine::{Completion, Deferred, Engine, Hosted, SlotId, SlotOwner, Slots, StopOnDrop};
use crate::{Credentials, Runtime, SocketOptions, name_server_url};

/// An administration client for Apache's brokers and Ogive's. Clones share their connections.
///
/// Dropping a method's future loses only its result: once polled, an operation runs to its end, for as long as a
/// clone of this handle is left. Every change is safe to repeat, but for a [`Handover`] that names no broker to take over.
pub struct Admin<R> {
    engine: Arc<StopOnDrop<HostedAdmin>>,
    runtime: PhantomData<fn() -> R>,
}

impl<R: Runtime> Admin<R> {
    /// Starts a client. It connects when it is first used.
    pub async fn start(config: AdminConfig) -> Result<Self, ConfigError> {
        Self::start_with(config, SocketOptions::default()).await
    }

    /// Like [`start`](Self::start), with other socket settings, such as TLS.
    pub async fn start_with(mut config: AdminConfig, sockets: SocketOptions) -> Result<Self, ConfigError> {
        let url = config.url_to_fetch()?;
        if let Some(url) = &url {
            config = config.name_servers(name_server_url::fetch::<R>(url).await?);
        }
        let machine = ogive_core::admin::Admin::new(config)?;
        let engine = Engine::start::<R, ConfigError>(sockets, |_, _| {
            Ok(HostedAdmin { machine, slots: Slots::default(), operations: BTreeMap::new() })
        })?;
        if let Some(url) = url {
            R::spawn(name_server_url::follow::<R, _>(engine.clone(), url, |hosted, list| {
                hosted.machine.set_name_servers(list)
            }));
        }
        Ok(Self { engine: Arc::new(StopOnDrop(engine)), runtime: PhantomData })
    }

    /// Signs every request from now on with `credentials`, as when a security token is renewed.
    pub fn set_credentials(&self, credentials: Credentials) {
        self.engine.0.inspect(|hosted| hosted.machine.set_credentials(credentials));
    }

    /// Lists every broker process, by cluster, name and id. One that does not answer is listed with its error.
    pub async fn list_brokers(&self) -> Result<Vec<BrokerStatus>, AdminError> {
        self.run(Operation::list_brokers()).await
    }

    /// Tells what the controllers know of each replica set, by name, and where each member's log ends. It is empty if no
    /// broker is in controller mode. A set whose controllers give no answer is listed with the error.
    pub async fn replica_sets(&self, query: ReplicaSetQuery) -> Result<Vec<ReplicaSet>, AdminError> {
        self.run(Operation::replica_sets(query)).await
    }

    /// Has the controller make another member of a sync-state set the master, and waits up to 30 s for the name servers
    /// to route to it.
    pub async fn hand_over(&self, handover: Handover) -> Result<MasterChange, AdminError> {
        self.run(Operation::hand_over(handover)).await
    }

    /// Gives the settings of every broker process, by name and id. `cluster` and `broker`, which is a name or an
    /// advertised `host:port`, narrow them down. One that does not answer is listed with its error.
    pub async fn broker_settings(
        &self,
        cluster: Option<&str>,
        broker: Option<&str>,
    ) -> Result<Vec<BrokerSettings>, AdminError> {
        self.run(Operation::broker_settings(cluster, broker)).await
    }

    /// Changes settings of running brokers, and gives each one's value before and after. Nothing is sent unless every
    /// broker answers and has every key. Ogive's broker takes all of the settings or none.
    pub async fn update_settings(&self, update: SettingsUpdate) -> Result<Vec<SettingChange>, AdminError> {
        self.run(Operation::update_settings(update)).await
    }

    /// Lists the topics that have a route, by name.
    pub async fn list_topics(&self) -> Result<Vec<Listed>, AdminError> {
        self.run(Operation::list_topics()).await
    }

    /// Tells where a topic lives, what it holds, and who reads it.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicDetails, AdminError> {
        self.run(Operation::describe_topic(topic)).await
    }

    /// Creates a topic, and gives the names of its brokers. It is no error if it exists with these settings.
    pub async fn create_topic(&self, topic: NewTopic) -> Result<Vec<String>, AdminError> {
        self.run(Operation::create_topic(topic)).await
    }

    /// Like [`create_topic`](Self::create_topic), but gives the settings before and after on each broker, and how many
    /// messages a lower queue count has hidden.
    pub async fn apply_topic(&self, topic: NewTopic) -> Result<Vec<TopicChange>, AdminError> {
        self.run(Operation::apply_topic(topic)).await
    }

    /// Changes only the settings that `update` names, on the brokers that have the topic. It is an error if none does.
    pub async fn update_topic(&self, update: TopicUpdate) -> Result<Vec<TopicChange>, AdminError> {
        self.run(Operation::update_topic(update)).await
    }

    /// Deletes a topic and its messages, and gives the names of the brokers that had it. Name the cluster if there
    /// are several.
    pub async fn delete_topic(&self, topic: &str, cluster: Option<&str>) -> Result<Vec<String>, AdminError> {
        self.run(Operation::delete_topic(topic, cluster)).await
    }

    /// Tells what [`delete_topic`](Self::delete_topic) would destroy, and changes nothing.
    pub async fn preview_topic_deletion(
        &self,
        topic: &str,
        cluster: Option<&str>,
    ) -> Result<TopicDeletion, AdminError> {
        self.run(Operation::preview_topic_deletion(topic, cluster)).await
    }

    /// Lists the consumer groups of every broker, by name.
    pub async fn list_groups(&self) -> Result<Vec<Listed>, AdminError> {
        self.run(Operation::list_groups()).await
    }

    /// Tells a group's settings, who is in it, and whether its members subscribe alike.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDetails, AdminError> {
        self.run(Operation::describe_group(group)).await
    }

    /// Creates a group, and gives the names of its brokers. It is no error if it exists with these settings.
    pub async fn create_group(&self, group: NewGroup) -> Result<Vec<String>, AdminError> {
        self.run(Operation::create_group(group)).await
    }

    /// Like [`create_group`](Self::create_group), but gives the settings before and after on each broker.
    pub async fn apply_group(&self, group: NewGroup) -> Result<Vec<GroupChange>, AdminError> {
        self.run(Operation::apply_group(group)).await
    }

    /// Changes only the settings that `update` names, on the brokers that have the group. It is an error if none does.
    pub async fn update_group(&self, update: GroupUpdate) -> Result<Vec<GroupChange>, AdminError> {
        self.run(Operation::update_group(update)).await
    }

    /// Deletes a group with its offsets and its retry topic, and gives the names of the brokers that had it. Its
    /// dead letters stay. Name the cluster if there are several.
    pub async fn delete_group(&self, group: &str, cluster: Option<&str>) -> Result<Vec<String>, AdminError> {
        self.run(Operation::delete_group(group, cluster)).await
    }

    /// Tells what [`delete_group`](Self::delete_group) would destroy, and changes nothing.
    pub async fn preview_group_deletion(
        &self,
        group: &str,
        cluster: Option<&str>,
    ) -> Result<GroupDeletion, AdminError> {
        self.run(Operation::preview_group_deletion(group, cluster)).await
    }

    /// Gives a group's lag in each queue: of one topic, or of all in which it has offsets. It reads offsets only.
    pub async fn lag(&self, group: &str, topic: Option<&str>) -> Result<Vec<QueueLag>, AdminError> {
        self.run(Operation::lag(group, topic)).await
    }

    /// Like [`lag`](Self::lag), with each queue's owner and the age of its oldest waiting message, and the group's
    /// retries and dead letters. It fails only if no broker that knows the group answers.
    pub async fn lag_report(&self, group: &str, topic: Option<&str>) -> Result<LagReport, AdminError> {
        self.run(Operation::lag_report(group, topic)).await
    }

    /// Moves a group's offsets in every queue of a topic, forward or back, whether or not its consumers run.
    pub async fn reset_offsets(&self, group: &str, topic: &str, to: ResetTo) -> Result<Vec<QueueReset>, AdminError> {
        self.run(Operation::reset_offsets(group, topic, to)).await
    }

    /// Like [`reset_offsets`](Self::reset_offsets), but it can be kept to one broker or one queue, or be a dry run.
    pub async fn apply_reset(&self, reset: OffsetReset) -> Result<Vec<QueueReset>, AdminError> {
        self.run(Operation::apply_reset(reset)).await
    }

    /// Checks the name servers, the route of `topic`, each advertised address, the topic's permissions, and that the
    /// members of each of its groups subscribe alike. For brokers in controller mode it also checks the controllers and
    /// each replica set.
    pub async fn diagnose(&self, topic: Option<&str>) -> Result<Vec<Check>, AdminError> {
        self.run(Operation::diagnose(topic)).await
    }

    /// Like [`diagnose`](Self::diagnose), with controllers or replica sets that no registered broker leads to.
    pub async fn diagnose_with(
        &self,
        topic: Option<&str>,
        replica_sets: ReplicaSetQuery,
    ) -> Result<Vec<Check>, AdminError> {
        self.run(Operation::diagnose_with(topic, replica_sets)).await
    }

    async fn run<T: Send + 'static>(&self, operation: Operation<T>) -> Result<T, AdminError> {
        let engine = &self.engine.0;
        let operation = operation.map(|value| Box::new(value) as Output);
        let slot = engine.update_if_running(|hosted, now| hosted.start(now, operation));
        let output = Completion::new(engine.clone(), slot.ok_or_else(AdminError::stopped)?).await?;
        Ok(*output.downcast().expect("the type that was boxed above"))
    }
}

impl<R> Clone for Admin<R> {
    fn clone(&self) -> Self {
        Self { engine: self.engine.clone(), runtime: PhantomData }
    }
}

impl<R> fmt::Debug for Admin<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}

/// The machine has one type of result, and each operation has its own. So results are boxed on their way through it.
type Output = Box<dyn Any + Send>;

struct HostedAdmin {
    machine: ogive_core::admin::Admin<Output>,
    slots: Slots<Result<Output, AdminError>>,
    /// The slot of each operation that is under way.
    operations: BTreeMap<OperationId, SlotId>,
}

impl HostedAdmin {
    fn start(&mut self, now: Now, operation: Operation<Output>) -> SlotId {
        let id = self.machine.start(now, operation);
        let slot = self.slots.open();
        self.operations.insert(id, slot);
        slot
    }
}

impl Hosted for HostedAdmin {
    type Machine = ogive_core::admin::Admin<Output>;

    fn machine(&mut self) -> &mut Self::Machine {
        &mut self.machine
    }

    fn handle_events(&mut self, _: Now, deferred: &mut Deferred) {
        while let Some(Finished { id, result, .. }) = self.machine.poll_event() {
            if let Some(slot) = self.operations.remove(&id) {
                self.slots.fill(slot, result, deferred);
            }
        }
    }

    fn is_finished(&self) -> bool {
        false
    }

    fn handle_stopped(&mut self, deferred: &mut Deferred) {
        for slot in mem::take(&mut self.operations).into_values() {
            self.slots.fill(slot, Err(AdminError::stopped()), deferred);
        }
    }
}

impl SlotOwner for Engine<HostedAdmin> {
    type Output = Result<Output, AdminError>;

    fn with_slots<R>(&self, access: impl FnOnce(&mut Slots<Self::Output>) -> R) -> R {
        self.inspect(|hosted| access(&mut hosted.slots))
    }
}
