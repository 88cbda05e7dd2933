//! Whatever a broker is asked, it answers each request once, comes to rest, and starts again on what it has saved.
//!
//! The input is a script, which survives mutation better than frames do. Each line has parts between tabs:
//!
//! | Line | Meaning |
//! |---|---|
//! | `CODE`, any `key=value`, then `\|` and a body if it has one | A request |
//! | `wait`, `MILLISECONDS` | Time passes, and the store runs |
//! | `connect` | Further requests go on a new connection |
//! | `crash` | A new broker starts on what the store has |

#![no_main]

use std::time::Duration;

use libfuzzer_sys::fuzz_target;
use ogive_core::wire::{Encoding, Frame, Head, RequestCode};
use ogive_fuzz::TestBroker;

fuzz_target!(|input: &[u8]| {
    let mut broker = TestBroker::default();
    for line in input.split(|&byte| byte == b'\n').take(200) {
        let body_at = line.windows(2).position(|pair| pair == b"\t|");
        let (header, body) = body_at.map_or((line, &[][..]), |at| (&line[..at], &line[at + 2..]));
        let header = String::from_utf8_lossy(header);
        match header.split_once('\t').unwrap_or((&header, "")) {
            ("wait", millis) => broker.wait(Duration::from_millis(millis.parse::<u16>().unwrap_or(0).into())),
            ("connect", _) => broker.reconnect(),
            ("crash", _) => broker = broker.crash(),
            (code, fields) => {
                let head = Head::request(Encoding::Binary, RequestCode(code.parse().unwrap_or(0)), 0);
                let fields: Vec<_> = fields.split('\t').filter_map(|pair| pair.split_once('=')).collect();
                broker.ask(Frame::new(head, &fields).with_body(body.to_vec()));
            }
        }
    }
    broker.finish();
});
