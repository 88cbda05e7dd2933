//! The `OGIVE_` variables of `ogive serve` and `ogive namesrv`.
//!
//! Each flag has a variable, with no need to declare it. clap's own `env` would not do: it refuses a variable that
//! conflicts with a flag, where the flag should win, and it cannot pass over a value that is meant for another program.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};

use clap::builder::{BoolishValueParser, Resettable, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser};

use crate::{server_tls, sources};

const PREFIX: &str = "OGIVE_";
const SERVERS: [&str; 2] = ["serve", "namesrv"];

/// The end of a server's `--help`.
pub(crate) const HELP: &str = "Each flag can also be a variable, such as OGIVE_PORT for --port, and so can each key \
    of the file, such as OGIVE_MAX_CONNECTIONS for maxConnections. A flag wins over a variable, which wins over the file.";

/// The flags that stand for a key. `--set` with that key wins over the flag's variable.
const KEYS_OF_FLAGS: &[(&str, &str)] = &[
    ("advertise", "brokerIP1"),
    ("bind", "bindAddress"),
    ("data", "storePathRootDir"),
    ("grpc-port", "grpcServerPort"),
    ("kv-file", "kvConfigPath"),
    ("port", "listenPort"),
    ("tls", "tls.server.mode"),
    ("tls-cert", "tls.server.certPath"),
    ("tls-client-auth", "tls.server.need.client.auth"),
    ("tls-client-ca", "tls.server.trustCertPath"),
    ("tls-config", "tls.config.file"),
    ("tls-key", "tls.server.keyPath"),
];

/// The variables that a server could take for its own, by name.
pub(crate) struct Variables(BTreeMap<String, OsString>);

impl Variables {
    /// An empty variable counts as unset, since that is how scripts often clear one.
    pub(crate) fn read() -> Self {
        let named = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let is_ours = |(name, value): &(String, OsString)| {
            name.starts_with(PREFIX) && !value.is_empty() && !is_from_kubernetes(name, value)
        };
        Self(named.filter(is_ours).collect())
    }

    /// The name and value of the variable for a key of `broker.conf`.
    pub(crate) fn of_key(&self, key: &str) -> Option<(&str, &OsStr)> {
        self.0.iter().find(|(name, _)| stands_for_key(name, key)).map(|(name, value)| (name.as_str(), &**value))
    }

    /// Parses the command line, to which a server's variables add flags. Exits on wrong usage.
    pub(crate) fn parse<Cli: Parser>(&self) -> Cli {
        let new_command = || Cli::command().mut_args(without_empty_variable);
        let mut command = new_command();
        let matches = command.get_matches_mut();
        let mut arguments: Vec<_> = env::args_os().collect();
        let mut tips = Vec::new();
        if let Some((name, given)) = matches.subcommand().filter(|(name, _)| SERVERS.contains(name)) {
            let server = command.find_subcommand(name).expect("it has just been matched");
            for flag in server.get_arguments().filter(|flag| !is_overridden(server, given, flag)) {
                let (Some(long), Some(variable)) = (flag.get_long(), variable_of(flag)) else { continue };
                let Some(value) = self.0.get(&variable).filter(|_| !self.is_for_clients(&variable)) else { continue };
                let mut argument = OsString::from(format!("--{long}"));
                if flag.get_action().takes_values() {
                    argument.extend(["=".as_ref(), &**value]);
                } else if !is_on(server, &variable, value) {
                    continue;
                }
                arguments.push(argument);
                tips.push(format!("'--{long}' comes from {variable}").into());
            }
        }
        let parsed = new_command().try_get_matches_from(arguments).and_then(|all| Cli::from_arg_matches(&all));
        parsed.unwrap_or_else(|mut error| {
            error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
            error.exit()
        })
    }

    /// Warns of each variable that may be meant for a server, and has no effect on one.
    pub(crate) fn warn_of_unused(&self, command: &Command) {
        let servers = command.get_subcommands().filter(|it| SERVERS.contains(&it.get_name()));
        let mut known: Vec<_> = servers.flat_map(Command::get_arguments).filter_map(variable_of).collect();
        let flags = command.get_subcommands().chain([command]).flat_map(Command::get_arguments);
        known.extend(flags.filter_map(|flag| Some(flag.get_env()?.to_str()?.to_owned())));
        let keys = sources::keys();
        for variable in self.0.keys() {
            if self.is_for_clients(variable) {
                tracing::warn!(
                    variable,
                    "passing over a variable of the clients; it is the server's if OGIVE_TLS is enforcing or permissive"
                );
            } else if !known.contains(variable) && !keys.iter().any(|key| stands_for_key(variable, key)) {
                tracing::warn!(?variable, "passing over a variable that names no flag and no setting");
            }
        }
    }

    /// The clients have these three as well. A shell that is set up for them must not give a server their certificate.
    fn is_for_clients(&self, variable: &str) -> bool {
        ["OGIVE_TLS", "OGIVE_TLS_CERT", "OGIVE_TLS_KEY"].contains(&variable)
            && !self.0.get("OGIVE_TLS").and_then(|mode| mode.to_str()).is_some_and(server_tls::is_mode)
    }
}

/// `None` for a flag that declares its own variable, which clap reads.
fn variable_of(flag: &Arg) -> Option<String> {
    let long = flag.get_long().filter(|&long| long != "help" && flag.get_env().is_none())?;
    Some(format!("{PREFIX}{}", long.to_ascii_uppercase().replace('-', "_")))
}

/// clap would take an empty variable for the flag's value.
fn without_empty_variable(flag: Arg) -> Arg {
    let is_empty = flag.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { flag.env(Resettable::<clap::builder::OsStr>::Reset) } else { flag }
}

/// Underscores do not count, since it is unclear where the words of `brokerIP1` or `enableDLegerCommitLog` end.
fn stands_for_key(variable: &str, key: &str) -> bool {
    variable[PREFIX.len()..].replace('_', "").eq_ignore_ascii_case(&key.replace('.', ""))
}

/// Whether the command line has `flag`, one that conflicts with it, or a `--set` of its key.
fn is_overridden(server: &Command, given: &ArgMatches, flag: &Arg) -> bool {
    let is_given = |other: &&Arg| {
        given.ids().any(|id| id == other.get_id())
            && given.value_source(other.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    let excludes = |one: &Arg, other: &Arg| server.get_arg_conflicts_with(one).contains(&other);
    let mut given_flags = server.get_arguments().filter(is_given);
    let mut set_keys = given.get_many::<(String, String)>("set").into_iter().flatten().map(|(key, _)| key);
    let own_key = KEYS_OF_FLAGS.iter().find(|(long, _)| flag.get_long() == Some(long)).map(|(_, key)| key);
    given_flags.any(|other| other == flag || excludes(other, flag) || excludes(flag, other))
        || own_key.is_some_and(|own| set_keys.any(|key| key.eq_ignore_ascii_case(own)))
}

/// Reads the variable of a flag that takes no value. Exits on wrong usage.
fn is_on(server: &Command, variable: &str, value: &OsStr) -> bool {
    BoolishValueParser::new().parse_ref(server, None, value).unwrap_or_else(|_| {
        clap::Error::raw(ErrorKind::InvalidValue, format!("{variable} = {value:?}: expected true or false\n")).exit()
    })
}

/// Kubernetes tells each pod of every Service. For one called `ogive-namesrv`, it sets `OGIVE_NAMESRV_SERVICE_HOST`,
/// `OGIVE_NAMESRV_PORT=tcp://10.0.0.1:9876`, `OGIVE_NAMESRV_PORT_9876_TCP_ADDR` and more of these kinds.
fn is_from_kubernetes(name: &str, value: &OsStr) -> bool {
    let is_url = value.to_str().and_then(|value| value.split_once("://")).is_some();
    let names_a_port = name.split("_PORT_").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || names_a_port
        || name.ends_with("_PORT") && is_url
}
