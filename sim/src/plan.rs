//! Which faults strike which servers, and when.

use std::fmt;
use std::time::Duration;

use ogive_core::wire::ResponseCode;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;

/// A schedule of faults for [`Cluster::inject`](crate::Cluster::inject). Every fault ends by itself.
///
/// Write one by hand, or let [`FaultPlan::strategy`] make them. `Debug` prints the same as `Display`, so that a failed
/// property shows a schedule:
///
/// ```
/// use std::time::Duration;
/// use ogive_sim::{Fault, FaultPlan, Server};
///
/// let ms = Duration::from_millis;
/// let plan = FaultPlan::new().with(ms(100), Server::Broker(0), Fault::Crash, ms(500));
/// assert_eq!(plan.to_string(), "at 100 ms, for 500 ms: broker-0 is down after a crash");
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct FaultPlan {
    /// By their start.
    pub(crate) faults: Vec<PlannedFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PlannedFault {
    pub(crate) start: Duration,
    pub(crate) server: Server,
    pub(crate) fault: Fault,
    pub(crate) duration: Duration,
}

/// A server of a [`Cluster`](crate::Cluster), counted from 0. It prints as its name, such as `broker-0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Server {
    /// A name server.
    NameServer(usize),
    /// A broker.
    Broker(usize),
}

/// What goes wrong with a server for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Its process ends, so its connections are closed and new ones refused. Then it starts again on its data.
    Crash,
    /// Like a crash, but its peers are not told, and a file store loses what it has not synced.
    PowerLoss,
    /// Its process does not run. Requests wait for it, and are handled late.
    Stall,
    /// Nothing gets to it or from it, and connecting hangs. What was sent arrives late.
    Partition,
    /// It handles requests, but all that it sends arrives late.
    LateResponses,
    /// Its connections are reset and new ones refused, while it keeps running.
    Disconnect,
    /// A broker stores no message, and answers each send with this code. It does nothing to a name server.
    Refuse(ResponseCode),
}

impl FaultPlan {
    /// A plan without faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a fault that begins `start` after the plan is injected, and lasts for `duration`.
    pub fn with(mut self, start: Duration, server: Server, fault: Fault, duration: Duration) -> Self {
        let index = self.faults.partition_point(|earlier| earlier.start <= start);
        self.faults.insert(index, PlannedFault { start, server, fault, duration });
        self
    }

    /// A proptest strategy for plans that strike these servers.
    pub fn strategy(servers: impl IntoIterator<Item = Server>) -> FaultPlanStrategy {
        FaultPlanStrategy {
            servers: servers.into_iter().collect(),
            faults: vec![
                Fault::Crash,
                Fault::Refuse(ResponseCode::SYSTEM_BUSY),
                Fault::Disconnect,
                Fault::Stall,
                Fault::LateResponses,
                Fault::Partition,
                Fault::PowerLoss,
            ],
            max_count: 4,
            latest_start: Duration::from_secs(1),
            max_duration: Duration::from_secs(2),
        }
    }
}

/// One line for each fault.
impl fmt::Display for FaultPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.faults.is_empty() {
            return f.write_str("no faults");
        }
        let millis = |time: &Duration| time.as_micros() as f64 / 1000.0;
        for (index, PlannedFault { start, server, fault, duration }) in self.faults.iter().enumerate() {
            let separator = if index == 0 { "" } else { "\n" };
            write!(f, "{separator}at {} ms, for {} ms: {server} {fault}", millis(start), millis(duration))?;
        }
        Ok(())
    }
}

impl fmt::Debug for FaultPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NameServer(index) => write!(f, "namesrv-{index}"),
            Self::Broker(index) => write!(f, "broker-{index}"),
        }
    }
}

/// What the server does, as the end of a sentence.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Crash => f.write_str("is down after a crash"),
            Self::PowerLoss => f.write_str("is down after a power loss"),
            Self::Stall => f.write_str("is stalled"),
            Self::Partition => f.write_str("is behind a partition"),
            Self::LateResponses => f.write_str("has its responses held up"),
            Self::Disconnect => f.write_str("is disconnected"),
            Self::Refuse(code) => write!(f, "refuses sends with {code}"),
        }
    }
}

/// Makes random [`FaultPlan`]s, with times in whole milliseconds.
///
/// A plan shrinks to fewer, earlier and shorter faults, and towards the first of the servers and of the kinds of fault.
#[derive(Clone, Debug)]
#[must_use]
pub struct FaultPlanStrategy {
    servers: Vec<Server>,
    faults: Vec<Fault>,
    max_count: usize,
    latest_start: Duration,
    max_duration: Duration,
}

impl FaultPlanStrategy {
    /// Sets the kinds of fault. The default is every kind, with `SYSTEM_BUSY` as the refusal.
    pub fn faults(self, faults: impl IntoIterator<Item = Fault>) -> Self {
        Self { faults: faults.into_iter().collect(), ..self }
    }

    /// Sets the most faults in a plan. The default is 4.
    pub fn max_count(self, max_count: usize) -> Self {
        Self { max_count, ..self }
    }

    /// Sets how long after the injection a fault may begin. The default is 1 s.
    pub fn latest_start(self, latest_start: Duration) -> Self {
        Self { latest_start, ..self }
    }

    /// Sets how long one fault may last. The default is 2 s. Faults may overlap or follow each other.
    pub fn max_duration(self, max_duration: Duration) -> Self {
        Self { max_duration, ..self }
    }
}

impl Strategy for FaultPlanStrategy {
    type Tree = Box<dyn ValueTree<Value = FaultPlan>>;
    type Value = FaultPlan;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        if self.servers.is_empty() || self.faults.is_empty() {
            return Err("a fault plan's strategy needs at least one server and one kind of fault".into());
        }
        let millis = |least: u64, most: Duration| {
            let most = u64::try_from(most.as_millis()).unwrap_or(u64::MAX);
            (least.min(most)..=most).prop_map(Duration::from_millis)
        };
        let server = proptest::sample::select(self.servers.clone());
        let fault = proptest::sample::select(self.faults.clone());
        let planned = (server, fault, millis(0, self.latest_start), millis(1, self.max_duration));
        let plans = proptest::collection::vec(planned, 0..=self.max_count).prop_map(|faults| {
            let add = |plan: FaultPlan, (server, fault, start, duration)| plan.with(start, server, fault, duration);
            faults.into_iter().fold(FaultPlan::new(), add)
        });
        plans.boxed().new_tree(runner)
    }
}
