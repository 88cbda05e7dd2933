//! A name server and broker that acknowledge everything.

use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;

use crate::frame::{Head, Input, frames, put_head};

pub(crate) fn run(port: &str, file: Option<&str>) -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.parse()?))?;
    let address = listener.local_addr()?;
    println!("listening on {address}");
    loop {
        let (stream, _) = listener.accept()?;
        let log = file.map(|path| File::options().create(true).append(true).open(path)).transpose()?;
        thread::spawn(move || acknowledge(stream, address, log));
    }
}

/// Serves one connection until it fails or closes.
fn acknowledge(mut stream: TcpStream, address: SocketAddr, mut log: Option<File>) -> io::Result<()> {
    const ROUTE_REQUEST: u32 = 105;
    const ONEWAY_FLAG: u32 = 2;

    let route = format!(
        concat!(
            r#"{{"brokerDatas":[{{"brokerAddrs":{{"0":"{}"}},"brokerName":"sink","cluster":"c","#,
            r#""enableActingMaster":false}}],"filterServerTable":{{}},"queueDatas":[{{"brokerName":"sink","#,
            r#""perm":6,"readQueueNums":4,"topicSysFlag":0,"writeQueueNums":4}}]}}"#,
        ),
        address
    );
    stream.set_nodelay(true)?;
    let (mut input, mut output, mut header) = (Input::new(), Vec::new(), Vec::new());
    loop {
        let requests = input.read_frames(&mut stream)?;
        for frame in frames(requests) {
            let request = Head::parse(frame)?;
            if request.flag & ONEWAY_FLAG != 0 {
                continue;
            }
            header.clear();
            write!(
                header,
                concat!(
                    r#"{{"code":0,"extFields":{{"queueId":"0","TRACE_ON":"true","MSG_REGION":"DefaultRegion","#,
                    r#""msgId":"7F00000100002A9F0000000000000000","queueOffset":"0"}},"flag":1,"language":"JAVA","#,
                    r#""opaque":{},"serializeTypeCurrentRPC":"JSON","version":409}}"#,
                ),
                request.opaque.cast_signed()
            )?;
            let body = if request.code == ROUTE_REQUEST { route.as_bytes() } else { b"" };
            put_head(&mut output, &header, body.len());
            output.extend(body);
        }
        if let Some(log) = &mut log {
            log.write_all(requests)?;
        }
        stream.write_all(&output)?;
        output.clear();
    }
}
