//! What is kept of a panic that was caught.

use std::any::Any;
use std::fmt;

/// Shows as `panicked`, with the message if the panic had one.
#[derive(Clone, Debug)]
pub(crate) struct Panic {
    message: Option<String>,
}

impl Panic {
    pub(crate) fn new(payload: &Box<dyn Any + Send>) -> Self {
        let literal = payload.downcast_ref::<&str>().map(|&message| message.to_owned());
        Self { message: literal.or_else(|| payload.downcast_ref::<String>().cloned()) }
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => write!(f, "panicked: {message:?}"),
            None => f.write_str("panicked"),
        }
    }
}
