//! Finds the listeners that anyone on the network could use, so that the server can warn about them.

use std::net::SocketAddr;

use ogive_core::broker::BrokerConfig;

use crate::SocketOptions;

/// Whether anyone on the network can use a listener: it is not on loopback, and TLS requires no client certificate.
pub(super) fn is_exposed(listener: SocketAddr, sockets: &SocketOptions) -> bool {
    !listener.ip().to_canonical().is_loopback() && !sockets.verifies_every_client()
}

/// The broker's addresses that anyone on the network can use, each with what they can do there.
pub(super) fn of_broker(settings: &BrokerConfig, sockets: &SocketOptions) -> Vec<(SocketAddr, &'static str)> {
    let main = (settings.listen_address(), "read, write and delete every topic");
    let replication = settings.replication_address().map(|address| (address, "read every message"));
    let listeners = [main].into_iter().chain(replication);
    listeners.filter(|&(address, _)| !settings.access_control() && is_exposed(address, sockets)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exposed_ports(settings: &str, sockets: &SocketOptions) -> Vec<u16> {
        let (settings, _) = BrokerConfig::from_pairs(settings.split(' ').filter_map(|it| it.split_once('='))).unwrap();
        of_broker(&settings, sockets).iter().map(|(address, _)| address.port()).collect()
    }

    #[test]
    fn only_a_listener_beyond_loopback_is_exposed() {
        let exposed = |address: &str| is_exposed(address.parse().unwrap(), &SocketOptions::default());
        assert!(["0.0.0.0:1", "[::]:1", "192.0.2.1:1"].into_iter().all(exposed));
        assert!(!["127.0.0.1:1", "127.0.0.2:1", "[::1]:1", "[::ffff:127.0.0.1]:1"].into_iter().any(exposed));
    }

    #[test]
    fn each_port_of_a_broker_counts_unless_it_has_access_control() {
        for (settings, expected) in [
            ("brokerRole=ASYNC_MASTER", &[][..]),
            ("brokerIP1=192.0.2.1", &[10911]),
            ("brokerIP1=192.0.2.1 bindAddress=127.0.0.1", &[]),
            ("brokerRole=ASYNC_MASTER brokerIP1=192.0.2.1", &[10911, 10912]),
            ("brokerRole=ASYNC_MASTER brokerIP2=192.0.2.1", &[10912]),
            ("brokerRole=ASYNC_MASTER brokerIP1=192.0.2.1 aclEnable=true", &[]),
        ] {
            assert_eq!(exposed_ports(settings, &SocketOptions::default()), expected, "{settings}");
        }
    }

    #[cfg(feature = "tls")]
    #[test]
    fn tls_keeps_strangers_out_only_if_every_client_must_show_a_certificate() {
        use crate::tls::{ClientCertificates, Identity, Roots, TlsServer};

        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let (chain, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let roots = || Roots::from_pem(chain.as_bytes()).unwrap();
        let asking =
            |clients| TlsServer::new(Identity::from_pem(chain.as_bytes(), key.as_bytes()).unwrap(), clients).unwrap();
        for (tls, expected) in [
            (asking(ClientCertificates::Ignored), &[10911][..]),
            (asking(ClientCertificates::Optional(roots())), &[10911]),
            (asking(ClientCertificates::Required(roots())).also_plain(), &[10911]),
            (asking(ClientCertificates::Required(roots())), &[]),
        ] {
            assert_eq!(exposed_ports("brokerIP1=192.0.2.1", &SocketOptions::default().tls_server(tls)), expected);
        }
    }
}
