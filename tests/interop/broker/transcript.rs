//! A raw connection to a broker that notes what it is told, less what must differ between two brokers: times,
//! addresses, positions in the log and the wording of errors.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use ogive_core::message::{OffsetId, Properties, Record};
use ogive_core::wire::{Decoder, Encoding, Frame, Head, RequestCode, WriteFields, json};

/// Fields and properties whose presence is compared, but not their value.
const MASKED: &[&str] = &[
    "PUSH_REPLY_TIME",
    "bornHost",
    "commitLogOffset",
    "indexLastUpdatePhyoffset",
    "indexLastUpdateTimestamp",
    "storeHost",
    "storeTimestamp",
];

/// Values by step and name.
#[derive(Default)]
pub(super) struct Transcript(BTreeMap<(String, String), String>);

impl Transcript {
    /// Each as `step: name: own value -> other value`. Where the codes differ, the rest follows from that.
    pub(super) fn differences(&self, other: &Self) -> Vec<String> {
        let values = |step: &str, name: &str| {
            let key = (step.to_owned(), name.to_owned());
            [self, other].map(|transcript| transcript.0.get(&key).map_or("none", String::as_str))
        };
        let keys: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let describe = |(step, name): &(String, String)| {
            let ([own, other], [own_code, other_code]) = (values(step, name), values(step, "code"));
            (own != other && (name == "code" || own_code == other_code))
                .then(|| format!("{step}: {name}: {own} -> {other}"))
        };
        keys.into_iter().filter_map(describe).collect()
    }
}

pub(super) struct Session {
    pub(super) transcript: Transcript,
    stream: TcpStream,
    decoder: Decoder,
    unread: Bytes,
    /// Frames that came while another was awaited.
    early: Vec<Frame>,
    request_count: i32,
}

impl Session {
    pub(super) fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let (transcript, decoder) = Default::default();
        Self { transcript, stream, decoder, unread: Bytes::new(), early: Vec::new(), request_count: 0 }
    }

    /// Sends a request, in each encoding by turns, and returns its opaque.
    pub(super) fn post(&mut self, code: RequestCode, fields: &dyn WriteFields, body: impl Into<Bytes>) -> i32 {
        self.request_count += 1;
        let encoding = [Encoding::Json, Encoding::Binary][self.request_count as usize % 2];
        self.write(&Frame::new(Head::request(encoding, code, self.request_count), fields).with_body(body));
        self.request_count
    }

    pub(super) fn write(&mut self, frame: &Frame) {
        self.stream.write_all(&frame.encode()).unwrap();
    }

    /// Sends a request and notes its response as `step`.
    pub(super) fn ask(
        &mut self,
        step: &str,
        code: RequestCode,
        fields: &dyn WriteFields,
        body: impl Into<Bytes>,
    ) -> Frame {
        let opaque = self.post(code, fields, body);
        let response = self.response(opaque);
        self.note(step, &response);
        response
    }

    pub(super) fn response(&mut self, opaque: i32) -> Frame {
        self.receive(|head| head.is_response() && head.opaque == opaque)
    }

    /// Waits for a request from the broker, and notes it as `step`.
    pub(super) fn expect(&mut self, step: &str, code: RequestCode) -> Frame {
        let request = self.receive(|head| !head.is_response() && head.code == code.0);
        self.note(step, &request);
        request
    }

    pub(super) fn note(&mut self, step: &str, frame: &Frame) {
        let mut values = vec![("code".to_owned(), frame.head.code.to_string())];
        values.push(("oneway".to_owned(), frame.head.is_oneway().to_string()));
        // The remark of a pull is the name of its status, and that of code 3 is searched for in logs.
        if frame.fields.get("nextBeginOffset").is_some() || frame.head.code == 3 {
            values.push(("remark".to_owned(), frame.remark().into()));
        }
        // No client reads the fields of a refusal.
        let is_refusal = frame.head.is_response() && !matches!(frame.head.code, 0 | 19..=21);
        for (name, value) in frame.fields.entries().filter(|_| !is_refusal) {
            match [name, value].map(|text| str::from_utf8(text).unwrap()) {
                ["properties", value] => values.extend(self.pairs("", Properties::new(value).iter())),
                [name, value] => values.extend(self.pairs("", [(name, value)])),
            }
        }
        values.extend(self.describe_body(&frame.body));
        for (name, value) in values {
            let repeated = self.transcript.0.insert((step.to_owned(), name), value).is_some();
            assert!(!repeated, "two steps are called {step:?}");
        }
    }

    fn describe_body(&self, body: &[u8]) -> Vec<(String, String)> {
        let Ok(records) = Record::parse_all(body).collect::<Result<Vec<_>, _>>() else {
            let text = json::from_slice::<serde_json::Value>(body).map(|value| value.to_string());
            return vec![("body".to_owned(), text.unwrap_or_else(|_| String::from_utf8_lossy(body).into()))];
        };
        let mut values = Vec::new();
        for (index, record) in records.iter().enumerate() {
            let Record { topic, queue_id, queue_offset, flag, born_ms, reconsume_times, .. } = record;
            let hosts = (
                Some(record.born_host) == self.stream.local_addr().ok(),
                Some(record.store_host) == self.stream.peer_addr().ok(),
            );
            let fields = [
                ("place", format!("{topic} {queue_id} {queue_offset}")),
                ("flags", format!("{flag} {:#x}", record.sys_flag.0)),
                ("origin", format!("{born_ms} {hosts:?}")),
                ("reconsume times", reconsume_times.to_string()),
                ("has a half", (record.half_log_offset > 0).to_string()),
                ("body", String::from_utf8_lossy(record.body).into()),
            ];
            let fields = fields.iter().map(|(name, value)| (*name, value.as_str()));
            values.extend(self.pairs(&format!("record {index} "), fields.chain(record.properties.iter())));
        }
        values
    }

    /// Of two pairs with one name, the last counts.
    fn pairs<'a>(&self, prefix: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
        let is_own_id = |id: &str| id.parse::<OffsetId>().is_ok_and(|id| Some(id.host) == self.stream.peer_addr().ok());
        let mask = |name, value: &str| match value.split(',') {
            _ if MASKED.contains(&name) => "set".to_owned(),
            ids if ids.clone().all(is_own_id) => format!("{} offset ids", ids.count()),
            _ => value.to_owned(),
        };
        pairs.into_iter().map(|(name, value)| (format!("{prefix}{name}"), mask(name, value))).collect()
    }

    fn receive(&mut self, is_wanted: impl Fn(Head) -> bool) -> Frame {
        loop {
            if let Some(index) = self.early.iter().position(|frame| is_wanted(frame.head)) {
                return self.early.remove(index);
            }
            if let Some(frame) = self.decoder.decode(&mut self.unread).unwrap() {
                self.early.push(frame);
                continue;
            }
            let mut buffer = vec![0; 64 * 1024];
            let count = self.stream.read(&mut buffer).expect("the broker answers in time");
            assert!(count > 0, "the broker closed the connection");
            buffer.truncate(count);
            self.unread = buffer.into();
        }
    }
}
