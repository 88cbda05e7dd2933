//! Where a server's settings come from: a file, variables and `--set`.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ogive_tokio::server::BrokerConfig;

use crate::variables::Variables;
use crate::{broker_conf, namesrv, server_tls};

/// What `--check` prints when it has found no fault.
pub(crate) const VALID: &str = "the settings are valid";

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Sources {
    /// A file of settings, such as Apache's broker.conf; flags and variables take precedence
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Set any key of that file, with or without a file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    set: Vec<(String, String)>,
    /// Check the settings and the files that they name, and exit; opens no port and no data
    #[arg(long)]
    pub(crate) check: bool,
}

/// A key with its value.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) origin: Origin,
}

/// Where a setting was given.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    File(PathBuf),
    Variable(String),
    Flag,
}

impl Sources {
    /// Reads the file, and gives each key once. `--set` wins over a variable, which wins over the file.
    pub(crate) fn read(&self) -> Result<Vec<Setting>> {
        let mut settings = Vec::<Setting>::new();
        let mut add = |key: &str, value: &str, origin| {
            settings.retain(|earlier| !earlier.is(key));
            settings.push(Setting { key: key.into(), value: value.trim().into(), origin });
        };
        if let Some(path) = &self.config {
            for (key, value) in broker_conf::read_pairs(path)? {
                add(&key, &value, Origin::File(path.clone()));
            }
        }
        let variables = Variables::read();
        for key in keys() {
            if let Some((name, value)) = variables.of_key(key) {
                let value = value.to_str().with_context(|| format!("{name} is not UTF-8"))?;
                add(key, value, Origin::Variable(name.into()));
            }
        }
        for (key, value) in &self.set {
            add(key, value, Origin::Flag);
        }
        Ok(settings)
    }

    /// Like [`read`](Self::read), for a server that runs.
    pub(crate) fn read_again(&self) -> Result<Vec<Setting>> {
        if let Some(path) = &self.config {
            broker_conf::check_can_reload(path)?;
        }
        self.read()
    }
}

impl Setting {
    pub(crate) fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    pub(crate) fn is_from_file(&self) -> bool {
        matches!(self.origin, Origin::File(_))
    }

    pub(crate) fn warn_that_ignored(&self) {
        tracing::warn!(key = ?self.key, "ignoring a setting in {}", self.origin);
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Flag => f.write_str("--set"),
        }
    }
}

/// Every key that a broker or a name server reads.
pub(crate) fn keys() -> Vec<&'static str> {
    let of_broker = BrokerConfig::default().to_pairs().into_iter().map(|(key, _)| key);
    of_broker.chain(server_tls::KEYS).chain(namesrv::OWN_KEYS).collect()
}

/// Reads `KEY=VALUE`.
pub(crate) fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.trim().into())),
        _ => Err("expected KEY=VALUE"),
    }
}
