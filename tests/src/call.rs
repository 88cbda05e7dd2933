//! One request to a server, with no client in between.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ogive_core::wire::{Decoder, Encoding, Frame, Head, RequestCode, WriteFields};

/// Sends a request on a new connection and waits for its response. Panics if none comes.
pub fn call(address: &str, code: RequestCode, fields: &dyn WriteFields) -> Frame {
    exchange(address, &Frame::new(Head::request(Encoding::Json, code, 1), fields))
}

/// Like [`call`], for any frame.
pub fn exchange(address: &str, request: &Frame) -> Frame {
    let mut stream = TcpStream::connect(address).expect("connect");
    stream.set_read_timeout(Some(Duration::from_secs(60))).expect("set a timeout");
    stream.write_all(&request.encode()).expect("send the request");

    let mut length = [0; 4];
    stream.read_exact(&mut length).expect("read the response's length");
    let mut bytes = length.to_vec();
    stream.take(u32::from_be_bytes(length).into()).read_to_end(&mut bytes).expect("read the response");
    Decoder::default().decode(&mut bytes.into()).expect("a valid response").expect("a whole response")
}
