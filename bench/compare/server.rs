//! The programs that are sent to.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use ogive_core::wire::{RequestCode, ResponseCode};
use ogive_tests::apache::{Port, Process, Version, eventually, scratch_dir};
use ogive_tests::system::{memory_mb, ogive, sibling};

use crate::client::{Blast, Client};
use crate::runs::Sample;
use crate::system::{self, CpuWatch};

/// Enough to make the topic and the buffers. Ogive has no other warming up to do.
const WARM_SENDS: usize = 50_000;
const STORE_FOLDER: &str = "store";
const MAX_FILL_SECONDS: u32 = 600;
const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vendor {
    Ogive,
    Apache(Version),
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ogive => "Ogive",
            Self::Apache(Version::Oldest | Version::V4) => "Apache 4.9",
            Self::Apache(Version::V5) => "Apache 5.3",
            Self::Apache(Version::Newest) => "Apache 5.5",
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flush {
    Async,
    Sync,
}

pub(crate) struct Sink {
    port: Port,
    _process: Process,
}

impl Sink {
    pub(crate) fn start() -> Self {
        Self::appending_to(None)
    }

    /// With a file, it does the least that a broker on disk must.
    pub(crate) fn appending_to(file: Option<&Path>) -> Self {
        let port = Port::reserve();
        let mut process =
            Process::spawn("the sink", sibling("wire").args(["sink", &port.number().to_string()]).args(file));
        process.wait_for_output("listening");
        Self { port, _process: process }
    }

    pub(crate) fn address(&self) -> String {
        self.port.address()
    }

    pub(crate) fn take(&self, client: Client, seconds: u32) -> Sample {
        system::sync_disk();
        client.run(&self.address(), seconds)
    }
}

/// A name server and a broker, with default settings wherever they can be measured with those.
pub(crate) struct Server {
    pub(crate) vendor: Vendor,
    /// From the latest start to the first route, or with gRPC to the first answer to a call.
    pub(crate) start_ms: f64,
    pub(crate) processes: Vec<Process>,
    pub(crate) name_server: Port,
    pub(crate) broker: Port,
    grpc: Option<Port>,
    data: PathBuf,
}

impl Server {
    pub(crate) fn start(vendor: Vendor, flush: Flush) -> Self {
        Self::start_with(vendor, ["flushDiskType=ASYNC_FLUSH", "flushDiskType=SYNC_FLUSH"][flush as usize])
    }

    /// `setting` is a line of `broker.conf`.
    pub(crate) fn start_with(vendor: Vendor, setting: &str) -> Self {
        Self::configure_and_start(vendor, setting, None)
    }

    /// For Apache, the broker runs inside the proxy.
    pub(crate) fn start_with_grpc(vendor: Vendor) -> Self {
        Self::configure_and_start(vendor, "brokerName=broker-a\nflushDiskType=ASYNC_FLUSH", Some(Port::reserve()))
    }

    fn configure_and_start(vendor: Vendor, setting: &str, grpc: Option<Port>) -> Self {
        let (name_server, broker, data) = (Port::reserve(), Port::reserve(), scratch_dir());
        let save = |name: &str, text: String| {
            fs::write(data.join(name), format!("bindAddress=127.0.0.1\n{text}")).expect("save the settings");
        };
        save("namesrv.conf", format!("listenPort={}", name_server.number()));
        // A busy answer is quick, and would flatter neither side. The HA port of 5.x does not follow `listenPort`.
        save(
            "broker.conf",
            format!(
                "brokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nnamesrvAddr={}\nlistenPort={}\nhaListenPort={}\n\
                 storePathRootDir={}\nwaitTimeMillsInSendQueue=5000\n{setting}\n",
                name_server.address(),
                broker.number(),
                broker.number() + 1,
                data.join(STORE_FOLDER).display(),
            ),
        );
        let mut server = Self { vendor, start_ms: 0.0, processes: Vec::new(), name_server, broker, grpc, data };
        system::sync_disk();
        server.boot();
        server
    }

    pub(crate) fn ogive() -> Self {
        Self::start(Vendor::Ogive, Flush::Async)
    }

    pub(crate) fn warmed(self) -> Self {
        self.fill(Blast::USUAL, WARM_SENDS);
        self
    }

    /// Stores exactly `count` messages.
    pub(crate) fn fill(&self, blast: Blast, count: usize) -> Sample {
        let sample = self.take(Client::Blast(Blast { count: Some(count), ..blast }), MAX_FILL_SECONDS);
        assert_eq!(sample["ok"], count as f64, "the broker did not take every message");
        sample
    }

    /// Runs a client. The server's CPU time per message is added to `cpu_us`, and a blast or gRPC gets its `peak_mb`.
    pub(crate) fn take(&self, client: Client, seconds: u32) -> Sample {
        system::sync_disk();
        let watches: Vec<_> = self.processes.iter().map(CpuWatch::start).collect();
        let sample = match client {
            // These have latencies, which sampling would disturb, or a count that leaves out their warm-up.
            Client::Bench(_) | Client::Crate(_) => return client.run(&self.name_server.address(), seconds),
            Client::Load(_) => client.run(&self.name_server.address(), seconds),
            Client::Pop { .. } => client.run(&self.broker.address(), seconds),
            Client::Blast(_) => self.with_peak_memory(|| client.run(&self.broker.address(), seconds)),
            Client::GrpcSend | Client::GrpcReceive { .. } => {
                self.with_peak_memory(|| client.run(&self.grpc_address(), seconds))
            }
        };
        let cpu: Duration = watches.iter().map(CpuWatch::elapsed).sum();
        let cpu_us = sample.get("cpu_us").unwrap_or(0.0) + cpu.as_secs_f64() * 1e6 / sample["ok"];
        sample.with("cpu_us", cpu_us)
    }

    /// Ends it with `end`, starts it on the same data, and returns the new `start_ms`.
    pub(crate) fn restart(&mut self, end: fn(&mut Process)) -> f64 {
        self.processes.drain(..).for_each(|mut process| end(&mut process));
        self.boot();
        self.start_ms
    }

    /// Freezes its processes, or lets them go on. An idle JVM still collects garbage, flushes and polls.
    pub(crate) fn set_frozen(&self, frozen: bool) {
        self.processes.iter().for_each(if frozen { Process::freeze } else { Process::thaw });
    }

    /// Runs `load` while the server is not frozen.
    pub(crate) fn thawed(&self, load: impl FnOnce() -> Sample) -> Sample {
        self.set_frozen(false);
        // It first works off what fell due meanwhile, and its name server may have forgotten the broker.
        thread::sleep(Duration::from_secs(1));
        eventually("the broker to register again", || has_route(&self.name_server.address()).then_some(()));
        let sample = load();
        self.set_frozen(true);
        sample
    }

    pub(crate) fn store_path(&self) -> PathBuf {
        self.data.join(STORE_FOLDER)
    }

    pub(crate) fn grpc_address(&self) -> String {
        self.grpc.as_ref().expect("it was started with gRPC").address()
    }

    pub(crate) fn memory_mb(&self) -> f64 {
        self.processes.iter().map(|process| memory_mb(process.id())).sum()
    }

    fn with_peak_memory(&self, load: impl FnOnce() -> Sample + Send) -> Sample {
        thread::scope(|scope| {
            let (load, mut peak_mb) = (scope.spawn(load), self.memory_mb());
            while !load.is_finished() {
                thread::sleep(MEMORY_SAMPLE_INTERVAL);
                peak_mb = peak_mb.max(self.memory_mb());
            }
            load.join().expect("the load ends well").with("peak_mb", peak_mb)
        })
    }

    fn boot(&mut self) {
        let commands = self.commands();
        let started = Instant::now();
        // Side by side is Apache's quickest start: the name server is up before the broker registers.
        self.processes = commands.iter().map(|(name, command)| Process::spawn(name, command)).collect();
        let milliseconds_until = |is_ready: fn(&str) -> bool, address: String| {
            while !is_ready(&address) {
                assert!(started.elapsed() < Duration::from_secs(120), "{} did not start", self.vendor);
                thread::sleep(started.elapsed() / 50);
            }
            started.elapsed().as_secs_f64() * 1e3
        };
        let answer_ms = self.grpc.as_ref().map(|port| milliseconds_until(answers_grpc, port.address()));
        let route_ms = milliseconds_until(has_route, self.name_server.address());
        self.start_ms = answer_ms.unwrap_or(route_ms);
    }

    /// Its programs, by name.
    fn commands(&self) -> Vec<(&'static str, Command)> {
        let conf = |program: &str| self.data.join(program).with_extension("conf");
        let Vendor::Apache(version) = self.vendor else {
            let mut serve = ogive();
            serve.args(["serve", "--namesrv-port", &self.name_server.number().to_string(), "--config"]);
            serve.arg(conf("broker"));
            if let Some(port) = &self.grpc {
                serve.args(["--grpc-port", &port.number().to_string()]);
            }
            return vec![("ogive serve", serve)];
        };
        let configured = |program| {
            let mut command = java(version, program);
            command.arg("-c").arg(conf(program));
            (program, command)
        };
        let Some(port) = &self.grpc else { return vec![configured("namesrv"), configured("broker")] };
        let settings = serde_json::json!({
            "namesrvAddr": self.name_server.address(),
            "localServeAddr": "127.0.0.1",
            "grpcServerPort": port.number(),
            "remotingListenPort": port.number() + 1,
        });
        fs::write(conf("proxy"), settings.to_string()).expect("save the settings");
        let mut proxy = java(version, "proxy");
        proxy.env("NAMESRV_ADDR", self.name_server.address());
        proxy.args(["-pm", "local", "-pc"]).arg(conf("proxy")).arg("-bc").arg(conf("broker"));
        vec![configured("namesrv"), ("proxy", proxy)]
    }
}

impl Drop for Server {
    /// A run writes gigabytes, which the next should not find on the disk.
    fn drop(&mut self) {
        self.set_frozen(false);
        self.processes.clear();
        drop(fs::remove_dir_all(&self.data));
    }
}

pub(crate) fn java(version: Version, program: &str) -> Command {
    let mut command = version.command(program);
    command.env("JAVA_OPTS", if program == "namesrv" { "-XX:+UseG1GC" } else { "-XX:+UseG1GC -Xms2g -Xmx2g" });
    command
}

fn has_route(name_server: &str) -> bool {
    let ask = || ogive_tests::call(name_server, RequestCode::GET_ROUTEINFO_BY_TOPIC, &[("topic", "DefaultCluster")]);
    std::net::TcpStream::connect(name_server).is_ok() && ask().response_code() == ResponseCode::SUCCESS
}

/// Any status counts, since no topic exists yet.
fn answers_grpc(address: &str) -> bool {
    let ask = || sibling("grpc-load").args(["route", address, "first"]).output().expect("start grpc-load");
    std::net::TcpStream::connect(address).is_ok() && ask().status.success()
}
