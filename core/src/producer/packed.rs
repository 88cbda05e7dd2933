//! A reply or a half message, as a broker sends it to a producer.

use bytes::Bytes;

use crate::message::{self, DecompressError, Message, Properties, SysFlag};

/// A message from a broker whose body may still be compressed, so that the caller chooses where that work is done.
#[derive(Clone, Debug)]
pub struct Packed {
    message: Message,
    sys_flag: SysFlag,
}

impl Packed {
    pub(super) fn new(topic: &str, body: Bytes, flag: i32, properties: Properties<'_>, sys_flag: SysFlag) -> Self {
        Self { message: Message::received(topic, body, flag, properties), sys_flag }
    }

    /// The message with its body as the application wrote it, which may be up to 16 MiB.
    pub fn unpack(self) -> Result<Message, DecompressError> {
        let Self { mut message, sys_flag } = self;
        message.0.body = message::decompress(message.0.body, sys_flag, crate::wire::MAX_FRAME_BYTES)?;
        Ok(message)
    }
}
