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
//!
//! In a request, `$T` stands for the `popTime` that the broker has last given out, which makes a handle good.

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
                let code = code.parse().unwrap_or(0);
                let encoding = if i16::try_from(code).is_ok() { Encoding::Binary } else { Encoding::Json };
                let head = Head::request(encoding, RequestCode(code), 0);
                let with_pop_time = |text: &str| text.replace("$T", broker.pop_time());
                let fields = with_pop_time(fields);
                let body = str::from_utf8(body).map_or_else(|_| body.to_vec(), |text| with_pop_time(text).into());
                let fields: Vec<_> = fields.split('\t').filter_map(|pair| pair.split_once('=')).collect();
                broker.ask(Frame::new(head, &fields).with_body(body));
            }
        }
    }
    broker.finish();
});
