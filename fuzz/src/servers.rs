//! Name servers and brokers that answer a client machine as the fuzzer's input says.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use bytes::Bytes;
use ogive_core::generate::Command;
use ogive_core::wire::commands::{Heartbeat, MemberList};
use ogive_core::wire::{Decoder, Frame, RequestCode, ResponseCode, json};
use ogive_core::{Action, Addresses, ConnectionId, Machine, Now};

/// The address to give the client.
pub const NAME_SERVER: &str = "127.0.0.1:9876";
/// The topic for the client. Generated commands often name it, and the group.
pub const TOPIC: &str = "orders";
/// The group for the client.
pub const CLIENT_GROUP: &str = "shop";

const MAX_STEPS: usize = 200;
/// A machine that is woken this often at one instant is taken to spin.
const MAX_WAKES_AT_ONE_INSTANT: usize = 1000;
const BROKER: &str =
    r#"{"brokerName":"broker-a","cluster":"C","brokerAddrs":{0:"127.0.0.1:10911",1:"127.0.0.1:10921"}}"#;
const QUEUES: &str = r#"{"brokerName":"broker-a","perm":6,"readQueueNums":2,"writeQueueNums":2}"#;
/// What a broker asks of a client.
const BROKER_REQUESTS: [RequestCode; 7] = [
    RequestCode::CHECK_TRANSACTION_STATE,
    RequestCode::NOTIFY_CONSUMER_IDS_CHANGED,
    RequestCode::RESET_CONSUMER_CLIENT_OFFSET,
    RequestCode::GET_CONSUMER_STATUS_FROM_CLIENT,
    RequestCode::GET_CONSUMER_RUNNING_INFO,
    RequestCode::CONSUME_MESSAGE_DIRECTLY,
    RequestCode::PUSH_REPLY_MESSAGE_TO_CLIENT,
];

/// A client machine with all of its peers. It checks that the client writes only whole frames, and never spins.
pub struct Servers<'a, M> {
    /// The client.
    pub machine: M,
    /// The time to give it.
    pub now: Now,
    input: Unstructured<'a>,
    step_count: usize,
    connections: BTreeMap<ConnectionId, Decoder>,
    unanswered: VecDeque<(ConnectionId, Frame)>,
    /// From the client's last heartbeat.
    client_id: String,
}

impl<'a, M: Machine> Servers<'a, M> {
    /// Servers for a `machine` that was made at [`START`](crate::START).
    pub fn new(machine: M, input: Unstructured<'a>) -> Self {
        Self {
            machine,
            now: crate::START,
            input,
            step_count: 0,
            connections: BTreeMap::new(),
            unanswered: VecDeque::new(),
            client_id: String::new(),
        }
    }

    /// Takes a value from the input.
    pub fn any<T: Arbitrary<'a>>(&mut self) -> T {
        self.input.arbitrary().expect("these generators take any input")
    }

    /// Does one thing to the client. Returns `false` once the input is used up.
    pub fn step(&mut self) -> bool {
        self.serve_actions();
        match self.any::<u8>() % 16 {
            0..12 if !self.unanswered.is_empty() => self.answer(),
            12 => self.unanswered.rotate_left(self.unanswered.len().min(1)),
            13 => self.send_request(),
            14 => self.hang_up(),
            _ => {
                let millis = self.any::<u8>();
                self.wait(Duration::from_millis(u64::from(millis).pow(2)));
            }
        }
        self.step_count += 1;
        !self.input.is_empty() && self.step_count < MAX_STEPS
    }

    /// Lets time pass in which no server answers.
    pub fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        let mut wake_count = 0;
        self.serve_actions();
        while let Some(deadline) = self.machine.poll_timeout().filter(|&deadline| deadline <= end.monotonic) {
            wake_count = if deadline > self.now.monotonic { 0 } else { wake_count + 1 };
            assert!(wake_count < MAX_WAKES_AT_ONE_INSTANT, "the machine spins");
            self.now += deadline.duration_since(self.now.monotonic);
            self.machine.handle_timeout(self.now);
            self.serve_actions();
        }
        self.now = end;
    }

    fn serve_actions(&mut self) {
        while let Some(action) = self.machine.poll_action() {
            match action {
                Action::Connect { connection, .. } => {
                    let address = ([127, 0, 0, 1], 50_000).into();
                    self.connections.insert(connection, Decoder::default());
                    self.machine.handle_connected(self.now, connection, Addresses { local: address, peer: address });
                }
                Action::Transmit(connection) => while self.receive(connection) {},
                Action::Close(connection) => self.forget(connection),
                Action::PauseReading(_) | Action::ResumeReading(_) => {}
            }
        }
    }

    /// Reads what the client has to write, and returns whether there was anything.
    fn receive(&mut self, connection: ConnectionId) -> bool {
        let Some(decoder) = self.connections.get_mut(&connection) else { return false };
        let mut chunks = Vec::new();
        self.machine.poll_transmit(self.now, connection, &mut chunks);
        let mut bytes = Bytes::from(chunks.concat());
        self.machine.handle_written(self.now, connection, bytes.len());
        while !bytes.is_empty() {
            let frame = decoder.decode(&mut bytes).expect("the client writes frames").expect("the frame is whole");
            if !frame.head.is_response() && !frame.head.is_oneway() {
                self.unanswered.push_back((connection, frame));
            }
        }
        !chunks.is_empty()
    }

    /// Answers the oldest request: mostly in a way that lets the client go on, and otherwise in any way.
    fn answer(&mut self) {
        let Some((connection, request)) = self.unanswered.pop_front() else { return };
        let choice = self.any::<u8>() % 16;
        let mut response = Command::with_code(request.request_code(), &mut self.input).response;
        match choice {
            0..11 => response.body = self.usual_body(&request).unwrap_or(response.body),
            11 => response.head.code = self.any::<ResponseCode>().0,
            12 => response.fields = self.any(),
            13 => response.body = self.damaged(&response.body),
            _ => {}
        }
        response.head.opaque = request.head.opaque;
        let bytes = if choice == 14 { self.damaged(&response.encode()) } else { response.encode() };
        self.machine.handle_bytes(self.now, connection, bytes);
    }

    /// A body that must agree with others for the client to get far, which a generated one seldom does.
    fn usual_body(&mut self, request: &Frame) -> Option<Bytes> {
        let body = match request.request_code() {
            RequestCode::GET_ROUTEINFO_BY_TOPIC => format!(r#"{{"brokerDatas":[{BROKER}],"queueDatas":[{QUEUES}]}}"#),
            RequestCode::GET_BROKER_CLUSTER_INFO => {
                format!(r#"{{"brokerAddrTable":{{"broker-a":{BROKER}}},"clusterAddrTable":{{"C":["broker-a"]}}}}"#)
            }
            RequestCode::LOCK_BATCH_MQ => String::from_utf8_lossy(&request.body).replace("mqSet", "lockOKMQSet"),
            RequestCode::HEART_BEAT => {
                self.client_id = json::from_slice::<Heartbeat>(&request.body).expect("it is a heartbeat").client_id;
                return None;
            }
            RequestCode::GET_CONSUMER_LIST_BY_GROUP => {
                let mut members = MemberList::default();
                members.client_ids.push(self.client_id.clone());
                return Some(json::to_vec(&members).into());
            }
            _ => return None,
        };
        Some(body.into())
    }

    /// `bytes` with one of them changed.
    fn damaged(&mut self, bytes: &[u8]) -> Bytes {
        let mut damaged = bytes.to_vec();
        let position = usize::from(self.any::<u16>()) % damaged.len().max(1);
        if let Some(byte) = damaged.get_mut(position) {
            *byte = self.any();
        }
        damaged.into()
    }

    fn send_request(&mut self) {
        let Some(connection) = self.any_connection() else { return };
        let code = BROKER_REQUESTS[usize::from(self.any::<u8>()) % BROKER_REQUESTS.len()];
        let request = Command::with_code(code, &mut self.input).request;
        self.machine.handle_bytes(self.now, connection, request.encode());
    }

    fn hang_up(&mut self) {
        let Some(connection) = self.any_connection() else { return };
        self.forget(connection);
        self.machine.handle_closed(self.now, connection, "closed by the fuzzer");
    }

    fn any_connection(&mut self) -> Option<ConnectionId> {
        let index = usize::from(self.any::<u8>()).checked_rem(self.connections.len())?;
        self.connections.keys().nth(index).copied()
    }

    fn forget(&mut self, connection: ConnectionId) {
        self.connections.remove(&connection);
        self.unanswered.retain(|(other, _)| *other != connection);
    }
}
