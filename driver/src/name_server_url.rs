//! Fetches the list of name servers from a URL.

use std::io;

use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt};
use ogive_core::route::{ConfigError, NameServerUrl};

use crate::Runtime;
use crate::engine::{Engine, Hosted};

/// Makes one HTTP request, and returns the list as `host:port;host:port`.
pub(crate) async fn fetch<R: Runtime>(url: &NameServerUrl) -> Result<String, ConfigError> {
    let exchange = async {
        let stream = R::connect(&url.address()).await?;
        stream.set_nonblocking(true)?;
        let mut stream = R::watch_stream(stream)?;
        stream.write_all(url.request().as_bytes()).await?;
        stream.flush().await?;
        let mut response = Vec::new();
        stream.take(NameServerUrl::MAX_RESPONSE_BYTES as u64).read_to_end(&mut response).await?;
        Ok::<_, io::Error>(response)
    };
    let timeout = async {
        R::sleep(NameServerUrl::TIMEOUT).await;
        Err(io::ErrorKind::TimedOut.into())
    };
    url.parse_response(&exchange.or(timeout).await.map_err(|error| url.error(error))?)
}

/// Fetches the list at intervals and hands it to `set`, until the engine stops. After a failure the old list stays.
pub(crate) async fn follow<R: Runtime, H: Hosted>(
    engine: Engine<H>,
    url: NameServerUrl,
    set: fn(&mut H, &str) -> Result<(), ConfigError>,
) {
    let following = async {
        loop {
            R::sleep(NameServerUrl::INTERVAL).await;
            let fetched = fetch::<R>(&url).await;
            if let Err(error) = fetched.and_then(|list| engine.update(|hosted, _, _| set(hosted, &list))) {
                tracing::warn!(%error, "keeping the old list of name servers");
            }
        }
    };
    engine.stopped().or(following).await;
}
