//! The commands that look at a cluster and change it.

mod change;
pub(crate) mod cluster;
pub(crate) mod config;
pub(crate) mod dead_letters;
pub(crate) mod doctor;
pub(crate) mod group;
pub(crate) mod message;
pub(crate) mod read;
mod table;
pub(crate) mod topic;

use std::time::Duration;

use anyhow::{Result, anyhow};
use ogive_tokio::Admin;
use ogive_tokio::admin::{AdminConfig, AdminError, AdminErrorKind, Listed};
use serde_json::json;

use crate::client::ClientArgs;
use crate::output::{self, Text};

/// The arguments that all of these commands have.
#[derive(Debug, clap::Args)]
struct AdminArgs {
    #[command(flatten)]
    client: ClientArgs,
    /// Reach the broker that advertises FROM at TO; both are host:port, or both are hosts
    #[arg(long, global = true, value_name = "FROM=TO", value_parser = parse_rewrite)]
    rewrite: Vec<(String, String)>,
    /// How long each request may take
    #[arg(long, global = true, value_name = "SECONDS", default_value = "10", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// Print one JSON object per line
    #[arg(long, global = true)]
    json: bool,
}

impl AdminArgs {
    async fn connect(&self) -> Result<Admin> {
        let mut config = AdminConfig::new(&self.client.name_servers).request_timeout(Duration::from_secs(self.timeout));
        for (from, to) in &self.rewrite {
            config = config.rewrite_address(from, to);
        }
        self.client.admin(config).await
    }

    /// Prints the names of topics or groups. `what` is "topic" or "group", here and below.
    fn print_list(&self, what: &str, list: &[Listed], all: bool) -> Result<()> {
        for item in list.iter().filter(|item| all || !item.is_system) {
            if self.json {
                output::json_line(&json!({ what: item.name, "system": item.is_system }))?;
            } else {
                output::line(Text(&item.name))?;
            }
        }
        Ok(())
    }

    /// Confirms that a topic or a group is deleted.
    fn print_deletion(&self, what: &str, name: &str, brokers: &[String]) -> Result<()> {
        if self.json {
            output::json_line(&json!({ what: name, "brokers": brokers }))
        } else {
            print_outcome(what, name, "is deleted from", brokers)
        }
    }
}

fn print_outcome(what: &str, name: &str, outcome: &str, brokers: &[String]) -> Result<()> {
    output::line(Text(&format!("{what} {name} {outcome} {}", brokers.join(", "))))
}

/// Prints a warning to standard error, where it is seen even if a program reads the output.
fn warn(message: &str) {
    output::error_line(format_args!("warning: {}", Text(message)));
}

fn parse_rewrite(rule: &str) -> Result<(String, String), &'static str> {
    rule.split_once('=').map(|(from, to)| (from.into(), to.into())).ok_or("expected FROM=TO")
}

fn suggest_replace(error: AdminError) -> anyhow::Error {
    match error.kind() {
        AdminErrorKind::AlreadyExists => anyhow!("{error}; add --replace to change them"),
        _ => error.into(),
    }
}
