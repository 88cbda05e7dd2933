use std::fs;

use super::{Port, Process, Version, scratch_dir};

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
        let settings = serde_json::json!({
            "namesrvAddr": namesrv,
            "localServeAddr": "127.0.0.1",
            "remotingListenPort": port.number(),
            "grpcServerPort": port.number() + 1,
        });
        let path = scratch_dir().join("proxy.json");
        fs::write(&path, settings.to_string()).expect("save a configuration");
        let mut command = Version::Newest.command("proxy");
        let mut process = Process::spawn("the proxy", command.env("NAMESRV_ADDR", namesrv).arg("-pc").arg(path));
        process.wait_for_output("startup successfully");
        Self { _process: process, port }
    }

    /// Its remoting port, which a client takes for a name server.
    pub fn address(&self) -> String {
        self.port.address()
    }
}
