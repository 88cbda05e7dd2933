use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::process::eventually;
use super::{Port, Process, Version, probe, scratch_dir};

/// Apache's name server and one broker, `broker-a` of `DefaultCluster` unless configured otherwise.
#[derive(Debug)]
pub struct Cluster {
    /// The broker.
    pub broker: Broker,
    /// The name server.
    pub name_server: NameServer,
}

impl Cluster {
    /// The cluster that all tests of this process share. Keep to topics and groups from [`super::unique_name`].
    pub fn shared(version: Version) -> &'static Self {
        static SHARED: [LazyLock<Cluster>; 4] = [
            LazyLock::new(|| Cluster::start(Version::V4, BrokerConfig::new())),
            LazyLock::new(|| Cluster::start(Version::V5, BrokerConfig::new().set("recallMessageEnable", true))),
            LazyLock::new(|| Cluster::start(Version::Oldest, BrokerConfig::new())),
            LazyLock::new(|| Cluster::start(Version::Newest, BrokerConfig::new())),
        ];
        let cluster = &*SHARED[version as usize];
        cluster.name_server.0.process.show_on_panic();
        cluster.broker.server.process.show_on_panic();
        cluster
    }

    /// Starts a cluster of one's own, and waits until the broker has registered.
    pub fn start(version: Version, config: BrokerConfig) -> Self {
        let name_server = NameServer::start(version);
        Self { broker: Broker::start(version, name_server.address(), config), name_server }
    }

    /// The address of the name server.
    pub fn namesrv(&self) -> &str {
        self.name_server.address()
    }
}

/// Apache's name server, killed when dropped.
#[derive(Debug)]
pub struct NameServer(Server);

impl NameServer {
    /// Starts one on a free port, and waits until it listens.
    pub fn start(version: Version) -> Self {
        let port = Port::reserve();
        let config = format!("listenPort={}\n", port.number());
        Self(Server::start(version, "namesrv", port, &config, &[]))
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.0.process.kill();
    }

    /// Starts it again on the same port. Brokers take up to 30 s to register again.
    pub fn restart(&mut self) {
        self.0.restart();
    }
}

/// Apache's broker, killed when dropped.
#[derive(Debug)]
pub struct Broker {
    server: Server,
    namesrv: String,
    data: PathBuf,
}

impl Broker {
    /// Starts one on a free port, and waits until it has registered with `namesrv`, which may be Ogive's.
    pub fn start(version: Version, namesrv: &str, config: BrokerConfig) -> Self {
        let port = Port::reserve();
        let config = config.set("namesrvAddr", namesrv).set("listenPort", port.number());
        // 5.x would note a commit 3 s late, and so check back on it. Its HA port does not follow `listenPort`.
        let own = format!("transactionOpBatchInterval=100\nhaListenPort={}\n", port.number() + 1);
        let server = Server::start(version, "broker", port, &(own + &config.text), &config.files);
        let broker = Self { server, namesrv: namesrv.to_owned(), data: config.data };
        broker.wait_until_registered();
        broker
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> &str {
        &self.server.address
    }

    /// Its `storePathRootDir`, which outlives it.
    pub fn data_dir(&self) -> &Path {
        &self.data
    }

    /// Stops it cleanly, with SIGTERM.
    pub fn stop(&mut self) {
        self.server.process.stop();
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.server.process.kill();
    }

    /// Starts it again with the same port and data, after a clean stop if it is still running.
    pub fn restart(&mut self) {
        self.server.restart();
        self.wait_until_registered();
    }

    /// Waits until its name servers know it.
    pub fn wait_until_registered(&self) {
        eventually("the broker to register", || probe::is_registered(&self.namesrv, self.address()).then_some(()));
    }
}

/// The text of a `broker.conf` for Apache's broker or Ogive's: `tests/apache/broker.conf`, a data directory, and
/// whatever is set on top.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    text: String,
    files: Vec<(String, String)>,
    data: PathBuf,
}

impl BrokerConfig {
    /// The settings of the interop tests, with a new data directory.
    pub fn new() -> Self {
        Self { text: include_str!("../../apache/broker.conf").to_owned(), files: Vec::new(), data: PathBuf::new() }
            .data_dir(scratch_dir())
    }

    /// Sets a key, in place of any earlier value.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        let prefix = format!("{key}=");
        self.text = self.text.split_inclusive('\n').filter(|line| !line.starts_with(&prefix)).collect();
        self.text += &format!("{prefix}{value}\n");
        self
    }

    /// Puts a file into the `conf` directory of Apache's broker: `plain_acl.yml` or `tls.properties`.
    pub fn file(mut self, name: &str, text: &str) -> Self {
        self.files.push((name.to_owned(), text.to_owned()));
        self
    }

    /// Uses this directory for the store.
    pub fn data_dir(mut self, path: impl AsRef<Path>) -> Self {
        self.data = path.as_ref().to_owned();
        self.set("storePathRootDir", path.as_ref().display())
    }

    /// The directory of the store.
    pub fn data(&self) -> &Path {
        &self.data
    }

    /// The text of the file.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Saves the text in a new file and returns its path.
    pub fn save(&self) -> PathBuf {
        save(&self.text)
    }
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Debug)]
struct Server {
    process: Process,
    version: Version,
    program: &'static str,
    config: PathBuf,
    address: String,
    _port: Port,
}

impl Server {
    fn start(version: Version, program: &'static str, port: Port, config: &str, files: &[(String, String)]) -> Self {
        // 4.9 has no such setting, and listens on every interface.
        let config = save(&format!("bindAddress=127.0.0.1\n{config}"));
        let conf = config.with_file_name("conf");
        fs::create_dir(&conf).expect("create a directory");
        files.iter().for_each(|(name, text)| fs::write(conf.join(name), text).expect("save a file"));
        let process = boot(version, program, &config);
        Self { process, version, program, config, address: port.address(), _port: port }
    }

    fn restart(&mut self) {
        self.process.stop();
        self.process = boot(self.version, self.program, &self.config);
    }
}

fn boot(version: Version, program: &str, config: &Path) -> Process {
    let mut command = version.command(program);
    command.env("OGIVE_APACHE_SCRATCH", config.with_file_name("")).arg("-c").arg(config);
    let mut process = Process::spawn(&format!("{version:?} {program}"), &command);
    process.wait_for_output("boot success");
    process
}

fn save(text: &str) -> PathBuf {
    let path = scratch_dir().join("server.conf");
    fs::write(&path, text).expect("save a configuration");
    path
}
