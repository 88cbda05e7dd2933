//! Apache's clients with credentials and TLS.

use serde_json::json;

use super::{Java, Process, run_script};
use crate::certificates::{Authority, Certificate};

impl Java {
    /// Sends, finds and consumes on `topic`, in the group of that name, signed and over TLS. Returns why a batch to
    /// the topic `Closed` was refused.
    pub fn run_secured(&self, topic: &str, account: [&str; 2], servers: &Authority, own: &Certificate) -> String {
        let ([access_key, secret_key], (certificate, key)) = (account, own.save());
        self.call(json!({
            "tool": "secured", "topic": topic, "access_key": access_key, "secret_key": secret_key,
            "roots": servers.save(), "certificate": certificate, "key": key,
        }))
    }
}

/// Has Apache's Go client send in every mode and consume on `topic`, signed. Gives what it printed, as an error if it
/// failed.
pub fn run_signed_go_client(namesrv: &str, topic: &str, [access_key, secret_key]: [&str; 2]) -> Result<String, String> {
    let credentials = [("ACCESS_KEY", access_key), ("SECRET_KEY", secret_key), ("SECURITY_TOKEN", "a token")];
    let mut process = Process::spawn("go", run_script().args(["go", namesrv, topic, "6"]).envs(credentials));
    if process.wait().success() { Ok(process.output()) } else { Err(process.output()) }
}
