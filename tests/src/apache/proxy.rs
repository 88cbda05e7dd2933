use std::ffi::OsStr;
use std::fs;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{BrokerConfig, GrpcServer, NameServer, Port, Process, Version, eventually, probe, scratch_dir};

/// Apache's proxy, of the newest release, killed when dropped.
#[derive(Debug)]
pub struct Proxy {
    _process: Process,
    port: Port,
}

impl Proxy {
    /// Starts one in front of `DefaultCluster`, and waits until it listens.
    pub fn start(namesrv: &str) -> Self {
        let port = Port::reserve();
        let process = boot(namesrv, &port, json!({}), &[]);
        Self { _process: process, port }
    }

    /// Its remoting port, which a client takes for a name server.
    pub fn address(&self) -> String {
        self.port.address()
    }
}

/// Apache's proxy in local mode, which has a broker in its own process, and a name server. Killed when dropped.
#[derive(Debug)]
pub struct LocalProxy {
    server: GrpcServer,
    process: Process,
    _name_server: NameServer,
    _ports: [Port; 2],
}

impl LocalProxy {
    /// The proxy that all tests of this process share.
    pub fn shared() -> &'static GrpcServer {
        static SHARED: LazyLock<LocalProxy> = LazyLock::new(|| LocalProxy::start(json!({}), BrokerConfig::new()));
        SHARED.process.show_on_panic();
        &SHARED.server
    }

    /// Starts one with `settings` as its `proxy.json` and `config` for its broker, and waits until that has registered.
    pub fn start(settings: Value, config: BrokerConfig) -> Self {
        let name_server = NameServer::start(Version::Newest);
        let namesrv = name_server.address().to_owned();
        let (port, broker) = (Port::reserve(), Port::reserve());
        let config = config
            .set("namesrvAddr", &namesrv)
            .set("bindAddress", "127.0.0.1")
            .set("listenPort", broker.number())
            .set("haListenPort", broker.number() + 1)
            .set("transactionOpBatchInterval", 100)
            .set("recallMessageEnable", true)
            .save();
        let process =
            boot(&namesrv, &port, settings, &["-pm".as_ref(), "local".as_ref(), "-bc".as_ref(), config.as_ref()]);
        eventually("the broker to register", || probe::is_registered(&namesrv, &broker.address()).then_some(()));
        let endpoint = format!("127.0.0.1:{}", port.number() + 1);
        let server = GrpcServer { endpoint, namesrv, brokers: vec![broker.address()], is_proxy: true };
        Self { server, process, _name_server: name_server, _ports: [port, broker] }
    }

    /// Its addresses.
    pub fn server(&self) -> &GrpcServer {
        &self.server
    }
}

/// The proxy serves remoting on `port`, and gRPC on the next.
fn boot(namesrv: &str, port: &Port, mut settings: Value, arguments: &[&OsStr]) -> Process {
    settings["namesrvAddr"] = namesrv.into();
    settings["localServeAddr"] = "127.0.0.1".into();
    settings["remotingListenPort"] = port.number().into();
    settings["grpcServerPort"] = (port.number() + 1).into();
    let path = scratch_dir().join("proxy.json");
    fs::write(&path, settings.to_string()).expect("save a configuration");
    let mut command = Version::Newest.command("proxy");
    command.env("NAMESRV_ADDR", namesrv).arg("-pc").arg(path).args(arguments);
    let mut process = Process::spawn("the proxy", &command);
    process.wait_for_output("startup successfully");
    process
}
