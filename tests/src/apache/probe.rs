//! The one request that the harness makes itself. It shares no code with the codec that the harness judges.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use super::process::TIME_LIMIT;

/// Whether every name server in the `;`-separated list knows the broker at `address`.
pub(super) fn is_registered(namesrvs: &str, address: &str) -> bool {
    let quoted = format!("\"{address}\"");
    namesrvs.split(';').all(|namesrv| cluster_info(namesrv).is_ok_and(|answer| answer.contains(&quoted)))
}

fn cluster_info(namesrv: &str) -> io::Result<String> {
    const HEADER: &[u8] = br#"{"code":106,"flag":0,"language":"JAVA","opaque":1,"version":409}"#;
    const LENGTH: u32 = HEADER.len() as u32;

    let mut stream = TcpStream::connect(namesrv)?;
    stream.set_read_timeout(Some(TIME_LIMIT))?;
    stream.write_all(&[&(LENGTH + 4).to_be_bytes(), &LENGTH.to_be_bytes(), HEADER].concat())?;
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = Vec::new();
    stream.take(u32::from_be_bytes(length).into()).read_to_end(&mut frame)?;
    Ok(String::from_utf8_lossy(&frame).into_owned())
}
