//! What the store tells its operator.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Once;

thread_local! {
    static LINES: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The lines that `action` logs.
pub(crate) fn logged(action: impl FnOnce()) -> String {
    LINES.take();
    action();
    String::from_utf8(LINES.take()).unwrap()
}

/// Comes before any store is opened: a line that another test reaches while nobody listens may stay switched off.
pub(crate) fn listen() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| tracing_subscriber::fmt().with_writer(|| ThreadLines).init());
}

struct ThreadLines;

impl Write for ThreadLines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
