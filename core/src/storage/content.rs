//! The content of a document on its way to the disk.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::panic::RefUnwindSafe;

use bytes::Bytes;

/// Rendering a large document takes long, so the broker leaves that to the thread that writes the file.
#[doc(hidden)]
#[derive(Clone)]
pub enum Content {
    /// The bytes of the file.
    Rendered(Bytes),
    /// Renders a snapshot, so it gives the same bytes whenever it is called.
    Deferred(Arc<dyn Fn() -> Vec<u8> + Send + Sync + RefUnwindSafe>),
}

impl Content {
    /// The bytes of the file, which are rendered now if they have not been.
    pub fn to_bytes(&self) -> Bytes {
        match self {
            Self::Rendered(bytes) => bytes.clone(),
            Self::Deferred(render) => render().into(),
        }
    }
}

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Rendered(bytes.into())
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rendered(bytes) => formatter.debug_tuple("Rendered").field(bytes).finish(),
            Self::Deferred(_) => formatter.write_str("Deferred"),
        }
    }
}
