//! gRPC over HTTP/2, on any runtime. This moves bytes for [`translate`](crate::translate), and decides nothing.

mod buffers;
mod context;
mod requests;
mod response;
mod rpc;
mod telemetry;

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::{fmt, io};

use context::Context;
use futures_lite::future::or;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use ogive_driver::Runtime;
use ogive_driver::grpc::{Connection, Service, Serving, Stream};
use ogive_driver::tls::{ClientCertificates, Identity, TlsServer};
use tokio_util::compat::FuturesAsyncReadCompatExt;

/// The most calls that one connection has open. A client holds further ones back.
const MAX_STREAMS: u32 = 1024;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 20;

/// Makes a server or a test cluster serve RocketMQ 5's gRPC clients.
///
/// The port has the same TLS as the broker's own. If that has none, the port takes plain connections, and TLS with a
/// certificate that is made at the start, because the Java, Go and C# SDKs use unverified TLS unless told not to.
pub struct Grpc<R> {
    makes_certificate: bool,
    runtime: PhantomData<fn() -> R>,
}

impl<R> Grpc<R> {
    /// The service, with a certificate of its own if the server has none.
    pub fn new() -> Self {
        Self { makes_certificate: true, runtime: PhantomData }
    }

    /// Takes only plain connections if the server has no TLS.
    #[must_use]
    pub fn without_own_certificate(self) -> Self {
        Self { makes_certificate: false, ..self }
    }
}

impl<R> Default for Grpc<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R> fmt::Debug for Grpc<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grpc").field("makes_certificate", &self.makes_certificate).finish()
    }
}

impl<R: Runtime> Service for Grpc<R> {
    fn default_tls(&self) -> Option<TlsServer> {
        self.makes_certificate.then(|| {
            tracing::info!("gRPC also takes TLS, with a made-up certificate that no client can verify");
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).expect("ring can make a key");
            let identity = Identity::from_pem(made.cert.pem().as_bytes(), made.signing_key.serialize_pem().as_bytes());
            let server = identity.and_then(|identity| TlsServer::new(identity, ClientCertificates::Ignored));
            server.expect("the certificate was just made").also_plain()
        })
    }

    fn serve(&self, stream: Box<dyn Stream>, broker: Connection) -> Serving {
        Box::pin(serve::<R>(stream, broker))
    }
}

async fn serve<R: Runtime>(stream: Box<dyn Stream>, broker: Connection) -> io::Result<()> {
    let context = Arc::new(Context::new(broker.clone()));
    // The future is large, and would otherwise be copied several times on its way to its task.
    let service = service_fn(move |request| Box::pin(rpc::serve::<R>(context.clone(), request)));
    let serving = http2::Builder::new(Spawner::<R>(PhantomData))
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(requests::WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(stream.compat()), service);
    let mut serving = pin!(serving);

    let closed_by_broker = async { Ok(Some(broker.closed().await)) };
    let ended = or(closed_by_broker, async { serving.as_mut().await.map(|()| None) }).await;
    if let Some(time_left) = ended.map_err(io::Error::other)?.filter(|time| !time.is_zero()) {
        serving.as_mut().graceful_shutdown();
        or(async { drop(serving.await) }, R::sleep(time_left)).await;
    }
    Ok(())
}

/// Runs each call as a task of its own.
struct Spawner<R>(PhantomData<fn() -> R>);

impl<R> Clone for Spawner<R> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<R: Runtime, F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Spawner<R> {
    fn execute(&self, call: F) {
        R::spawn(call);
    }
}
