use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A free loopback port, with the neighbours that a broker also takes: port - 2 and port + 1.
///
/// No other `Port`, in any process, overlaps it while it lives, so a server can stop and come back.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    /// Finds one.
    pub fn reserve() -> Self {
        // Above Apache's defaults, and below the ports that the system hands to outgoing connections.
        let candidates = std::iter::repeat_with(|| fastrand::u16(3_000..8_000) * 4 + 2);
        candidates.take(1_000).find_map(Self::claim).expect("no free port on loopback")
    }

    /// The port itself.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }

    fn claim(number: u16) -> Option<Self> {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // A child forked meanwhile holds a copy of each listener until it execs; a server needs longer to bind.
        let free = (number - 2..=number + 1).all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok());
        free.then_some(Self { number, _claim: claim })
    }
}
