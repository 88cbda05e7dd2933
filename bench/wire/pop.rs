//! Consumes a backlog with POP, acknowledges every message, and counts the acknowledged ones.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use crate::frame::{Head, Input, frames, put_head};

const MESSAGES_PER_POP: usize = 32;
/// One for each queue, since Apache's broker passes over a queue that another POP is reading.
const MAX_POPS: usize = 4;
/// The most messages that are asked for, or whose acks are not answered.
const WINDOW: usize = 256;
/// An ack has the number of its messages as its opaque, and a POP this one.
const POP_OPAQUE: u32 = 0;
const NOTHING_FOUND: u32 = 210;

pub(crate) fn run(
    address: &str,
    topic: &str,
    group: &str,
    numbers: [&str; 2],
    acks: &str,
) -> Result<(), Box<dyn Error>> {
    let (count, seconds): (usize, u64) = (numbers[0].parse()?, numbers[1].parse()?);
    let is_batched = match acks {
        "single" => false,
        "batch" => true,
        _ => return Err("acks are `single` or `batch`".into()),
    };
    let mut stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;

    let mut requests = Requests { topic, group, is_batched, bytes: Vec::new() };
    let (mut input, started) = (Input::new(), Instant::now());
    let (mut pop_count, mut unanswered_count, mut ok, mut failed) = (0, 0, 0, 0);
    while ok < count && started.elapsed().as_secs() < seconds {
        while pop_count < MAX_POPS && (pop_count + 1) * MESSAGES_PER_POP + unanswered_count <= WINDOW {
            requests.put_pop();
            pop_count += 1;
        }
        stream.write_all(&requests.bytes)?;
        requests.bytes.clear();
        for frame in frames(input.read_frames(&mut stream)?) {
            let Head { code, opaque, .. } = Head::parse(frame)?;
            if opaque != POP_OPAQUE {
                unanswered_count -= opaque as usize;
                *(if code == 0 { &mut ok } else { &mut failed }) += opaque as usize;
                continue;
            }
            pop_count -= 1;
            match code {
                0 => unanswered_count += requests.put_acks(frame)?,
                NOTHING_FOUND => {}
                _ => return Err(format!("a POP was refused with code {code}").into()),
            }
        }
    }
    println!("ok={ok} failed={failed} per_second={}", ok as f64 / started.elapsed().as_secs_f64());
    Ok(())
}

/// The requests that are to be written next.
struct Requests<'a> {
    topic: &'a str,
    group: &'a str,
    is_batched: bool,
    bytes: Vec<u8>,
}

#[derive(Deserialize)]
struct PopResponse<'a> {
    #[serde(rename = "extFields", borrow)]
    fields: BTreeMap<&'a str, &'a str>,
}

impl Requests<'_> {
    fn put_pop(&mut self) {
        let Self { topic, group, .. } = *self;
        let fields = format!(
            r#""consumerGroup":"{group}","topic":"{topic}","queueId":"-1","maxMsgNums":"{MESSAGES_PER_POP}","invisibleTime":"60000","pollTime":"1000","bornTime":"0","initMode":"0""#
        );
        self.put(200_050, POP_OPAQUE as usize, &fields, "");
    }

    /// Acknowledges the messages that the header of a POP's response lists, and returns how many they are.
    fn put_acks(&mut self, frame: &[u8]) -> io::Result<usize> {
        let Self { topic, group, .. } = *self;
        let malformed = || io::Error::other("the response to a POP lacks a field");
        // The records follow the header.
        let mut values = serde_json::Deserializer::from_slice(&frame[8..]).into_iter::<PopResponse<'_>>();
        let PopResponse { fields } = values.next().ok_or_else(malformed)?.map_err(io::Error::other)?;
        let field = |name| fields.get(name).copied().ok_or_else(malformed);
        let (pop_ms, revive_queue) = (field("popTime")?, field("reviveQid")?);

        let (mut count, mut batches) = (0, Vec::new());
        for (start, offsets) in field("startOffsetInfo")?.split(';').zip(field("msgOffsetInfo")?.split(';')) {
            let [retry, queue, start] = start.split(' ').collect::<Vec<_>>()[..] else { return Err(malformed()) };
            let offsets: Vec<_> = offsets.rsplit(' ').next().unwrap_or_default().split(',').collect();
            count += offsets.len();
            if self.is_batched {
                let bits = bits(start, &offsets).ok_or_else(malformed)?;
                batches.push(format!(
                    r#"{{"c":"{group}","t":"{topic}","r":"{retry}","so":{start},"q":{queue},"rq":{revive_queue},"pt":{pop_ms},"it":60000,"b":"{bits}"}}"#
                ));
                continue;
            }
            for offset in offsets {
                let fields = format!(
                    r#""consumerGroup":"{group}","topic":"{topic}","queueId":"{queue}","offset":"{offset}","extraInfo":"{start} {pop_ms} 60000 {revive_queue} {retry} broker-a {queue} {offset}""#
                );
                self.put(200_051, 1, &fields, "");
            }
        }
        if self.is_batched {
            self.put(200_151, count, "", &format!(r#"{{"brokerName":"broker-a","acks":[{}]}}"#, batches.join(",")));
        }
        Ok(count)
    }

    fn put(&mut self, code: u32, opaque: usize, fields: &str, body: &str) {
        let header = format!(
            r#"{{"code":{code},"extFields":{{{fields}}},"flag":0,"language":"JAVA","opaque":{opaque},"serializeTypeCurrentRPC":"JSON","version":479}}"#
        );
        put_head(&mut self.bytes, header.as_bytes(), body.len());
        self.bytes.extend(body.as_bytes());
    }
}

/// The set of `offsets`, counted from `start`, as a batch of acks has it.
fn bits(start: &str, offsets: &[&str]) -> Option<String> {
    let (start, mut bytes) = (start.parse::<usize>().ok()?, Vec::new());
    for offset in offsets {
        let distance = offset.parse::<usize>().ok()?.checked_sub(start)?;
        bytes.resize(bytes.len().max(distance / 8 + 1), 0_u8);
        bytes[distance / 8] |= 1 << (distance % 8);
    }
    Some(BASE64_STANDARD.encode(bytes))
}
