//! The argument that every client command has.

/// Where a client finds the cluster.
#[derive(Debug, clap::Args)]
pub(crate) struct NameServers {
    /// The name servers, as host:port;host:port
    #[arg(short = 'n', long = "namesrv", env = "NAMESRV_ADDR", default_value = "127.0.0.1:9876", value_name = "ADDRS")]
    #[arg(global = true)]
    pub(crate) addresses: String,
}
