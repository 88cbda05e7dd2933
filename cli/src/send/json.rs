//! A message from a line that `consume`, `read`, `message` or `dead-letters` printed with `--json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ogive_tokio::Message;
use ogive_tokio::message::property::is_application_property;
use serde::Deserialize;

/// The other keys describe the stored copy, and do not apply to a new one.
#[derive(Deserialize)]
struct Printed {
    topic: Option<String>,
    tag: Option<String>,
    #[serde(default)]
    keys: Vec<String>,
    #[serde(default)]
    flag: i32,
    #[serde(default)]
    properties: BTreeMap<String, String>,
    body: Option<String>,
    body_base64: Option<String>,
    compressed_body_base64: Option<String>,
}

/// The message goes to `topic`, or else to the one that the line names.
pub(super) fn parse(line: &[u8], topic: Option<&str>) -> Result<Message> {
    // serde would also read a struct from an array.
    ensure!(
        line.trim_ascii_start().starts_with(b"{"),
        "it is not a JSON object; to send lines as they are, use --lines"
    );
    let printed: Printed = serde_json::from_slice(line).context("it is not a message in JSON")?;
    let topic = topic.or(printed.topic.as_deref()).context("it has no \"topic\", and --topic is not given")?;
    let body = match (printed.body, printed.body_base64, printed.compressed_body_base64) {
        (Some(text), None, None) => text.into_bytes(),
        (None, Some(encoded), None) => {
            BASE64_STANDARD.decode(encoded).ok().context("its \"body_base64\" is not Base64")?
        }
        (_, _, Some(_)) => bail!("its body could not be decompressed when it was read"),
        _ => bail!("it must have either \"body\" or \"body_base64\""),
    };
    let mut message = Message::new(topic, body).with_flag(printed.flag);
    if let Some(tag) = &printed.tag {
        message = message.with_tag(tag);
    }
    // Other clients can leave two spaces between keys.
    for key in printed.keys.iter().filter(|key| !key.is_empty()) {
        message = message.with_key(key);
    }
    for (name, value) in printed.properties.iter().filter(|(name, _)| is_application_property(name)) {
        message = message.with_property(name, value);
    }
    Ok(message)
}
