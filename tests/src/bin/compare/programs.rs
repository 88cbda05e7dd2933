//! The programs that are compared.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use ogive_core::wire::{RequestCode, ResponseCode};
use ogive_tests::apache::{Port, Process, Version, scratch_dir};

use crate::table::Sample;

pub(crate) const TOPIC: &str = "load";
pub(crate) const BODY_BYTES: usize = 1024;
/// How long a JVM runs under load before it is measured.
const JVM_WARM_SECONDS: u32 = 15;

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub(crate) rounds: usize,
    pub(crate) seconds: u32,
}

impl Plan {
    /// Each in turn and then again, so that a slow minute of the machine hits them all.
    pub(crate) fn interleave<T>(self, contestants: &[T]) -> impl Iterator<Item = &T> {
        contestants.iter().cycle().take(self.rounds * contestants.len())
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Vendor {
    Ogive,
    Apache(Version),
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ogive => "Ogive",
            Self::Apache(Version::V4) => "Apache 4.9",
            Self::Apache(Version::V5) => "Apache 5.3",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Client {
    /// `ogive bench`, or Apache's Java producer.
    Of(Vendor),
    Runtime(&'static str),
    Blast,
}

impl Client {
    /// `address` is a name server's, or for a blast the broker's.
    pub(crate) fn run(self, address: &str, in_flight: u32, seconds: u32) -> Sample {
        let mode = if in_flight == 1 { "sync" } else { "async" };
        let (mut command, arguments) = match self {
            Self::Of(Vendor::Ogive) => (
                sibling("ogive"),
                format!(
                    "bench -n {address} -t {TOPIC} --in-flight {in_flight} --size {BODY_BYTES} --seconds {seconds}"
                ),
            ),
            Self::Of(Vendor::Apache(version)) => (
                java(version, "load"),
                format!("{address} {TOPIC} {mode} {in_flight} {BODY_BYTES} {JVM_WARM_SECONDS} {seconds}"),
            ),
            Self::Runtime(name) => (sibling("compare"), format!("load {name} {address} {seconds}")),
            Self::Blast => (sibling("wire"), format!("blast {address} {TOPIC} {in_flight} {BODY_BYTES} 0 {seconds}")),
        };
        let output = command.args(arguments.split(' ')).output().expect("start a client");
        assert!(output.status.success(), "{self} failed: {}", String::from_utf8_lossy(&output.stderr));
        Sample::parse(&String::from_utf8_lossy(&output.stdout))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(vendor) => vendor.fmt(f),
            Self::Runtime(name) => write!(f, "Ogive in a {name} task"),
            Self::Blast => f.write_str("Pre-encoded frames"),
        }
    }
}

pub(crate) struct Sink {
    port: Port,
    _process: Process,
}

impl Sink {
    pub(crate) fn start() -> Self {
        let port = Port::reserve();
        let mut process = Process::spawn("the sink", sibling("wire").args(["sink", &port.number().to_string()]));
        process.wait_for_output("listening");
        Self { port, _process: process }
    }

    pub(crate) fn address(&self) -> String {
        self.port.address()
    }
}

/// A name server and a broker, with default settings wherever they can be measured with those.
pub(crate) struct Server {
    pub(crate) vendor: Vendor,
    pub(crate) start_time: Duration,
    processes: Vec<Process>,
    name_server: Port,
    broker: Port,
    data: std::path::PathBuf,
}

impl Server {
    pub(crate) fn start(vendor: Vendor, flush_mode: &str) -> Self {
        let (name_server, broker, data) = (Port::reserve(), Port::reserve(), scratch_dir());
        let settings = |name: &str, text: String| {
            fs::write(data.join(name), format!("bindAddress=127.0.0.1\n{text}")).expect("save the settings");
            data.join(name)
        };
        let name_server_conf = settings("namesrv.conf", format!("listenPort={}", name_server.number()));
        // A busy answer is quick, and would flatter neither side.
        let broker_conf = settings(
            "broker.conf",
            format!(
                "brokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nnamesrvAddr={}\nlistenPort={}\nstorePathRootDir={}\n\
                 flushDiskType={flush_mode}\nwaitTimeMillsInSendQueue=5000\n",
                name_server.address(),
                broker.number(),
                data.join("store").display(),
            ),
        );

        let started = Instant::now();
        let processes = match vendor {
            Vendor::Ogive => {
                let mut serve = sibling("ogive");
                serve.args(["serve", "--namesrv-port", &name_server.number().to_string(), "--config"]).arg(broker_conf);
                vec![Process::spawn("ogive serve", &serve)]
            }
            // Side by side is their quickest start: the name server is up before the broker registers.
            Vendor::Apache(version) => [("namesrv", name_server_conf), ("broker", broker_conf)]
                .map(|(program, conf)| Process::spawn(program, java(version, program).arg("-c").arg(conf)))
                .into(),
        };
        while !has_route(&name_server.address()) {
            assert!(started.elapsed() < Duration::from_secs(120), "{vendor} did not start");
            thread::sleep(started.elapsed() / 50);
        }
        Self { vendor, start_time: started.elapsed(), processes, name_server, broker, data }
    }

    pub(crate) fn start_warm(vendor: Vendor, flush_mode: &str) -> Self {
        let server = Self::start(vendor, flush_mode);
        let seconds = if matches!(vendor, Vendor::Ogive) { 1 } else { JVM_WARM_SECONDS };
        Client::Blast.run(&server.broker_address(), crate::IN_FLIGHT, seconds);
        server
    }

    pub(crate) fn name_server_address(&self) -> String {
        self.name_server.address()
    }

    pub(crate) fn broker_address(&self) -> String {
        self.broker.address()
    }

    /// Its processes' own resident memory, which leaves out the page cache behind mapped files.
    pub(crate) fn memory_mb(&self) -> f64 {
        let kilobytes = |process: &Process| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
            status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<f64>().ok()
        };
        self.processes.iter().map(|process| kilobytes(process).expect("read RssAnon") / 1024.0).sum()
    }
}

impl Drop for Server {
    /// A measure writes gigabytes, which the next should not find on the disk.
    fn drop(&mut self) {
        self.processes.clear();
        drop(fs::remove_dir_all(&self.data));
    }
}

fn has_route(name_server: &str) -> bool {
    let ask = || ogive_tests::call(name_server, RequestCode::GET_ROUTEINFO_BY_TOPIC, &[("topic", "DefaultCluster")]);
    std::net::TcpStream::connect(name_server).is_ok() && ask().response_code() == ResponseCode::SUCCESS
}

/// A program that was built beside this one.
fn sibling(name: &str) -> Command {
    Command::new(env::current_exe().expect("find this program").with_file_name(name))
}

fn java(version: Version, program: &str) -> Command {
    let mut command = version.command(program);
    command.env("JAVA_OPTS", if program == "namesrv" { "-XX:+UseG1GC" } else { "-XX:+UseG1GC -Xmx2g" });
    command
}
