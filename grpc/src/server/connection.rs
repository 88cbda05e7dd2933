//! The one task that serves a connection and all of its calls.
//!
//! It works in turns. Each writes the responses that are ready, reads once, and gives the broker the requests that this
//! read has brought. Other tasks run between two turns.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_lite::future::or;
use futures_lite::{FutureExt, StreamExt};
use futures_util::stream::FuturesUnordered;
use ogive_driver::Runtime;
use ogive_driver::grpc::{Connection as Broker, Stream};

use super::context::Context;
use super::requests;
use super::response::Chunk;
use super::rpc::{self, Accepted};
use super::socket::{ReadPermit, Socket};

/// The most calls that one connection has open. A client holds further ones back.
const MAX_STREAMS: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 20;

/// What is left to do for a call. Dropping it cancels the call.
pub(super) type OpenCall = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Connection {
    http2: h2::server::Connection<Socket, Chunk>,
    permit: ReadPermit,
    context: Arc<Context>,
    calls: FuturesUnordered<OpenCall>,
}

/// Serves `stream` until the client or the broker closes it.
pub(super) async fn serve<R: Runtime>(stream: Box<dyn Stream>, broker: Broker) -> Result<(), h2::Error> {
    let opening = async { Connection::open(stream, broker.clone()).await.map(Some) };
    let Some(mut connection) = or(async { Ok(broker.closed().await).map(|_| None) }, opening).await? else {
        return Ok(());
    };

    let closed_by_broker = async { Ok(Some(broker.closed().await)) };
    let ended = or(closed_by_broker, async { connection.run::<R>().await.map(|()| None) }).await?;
    if let Some(time_left) = ended.filter(|time| !time.is_zero()) {
        connection.http2.graceful_shutdown();
        or(async { drop(connection.run::<R>().await) }, R::sleep(time_left)).await;
    }
    Ok(())
}

impl Connection {
    async fn open(stream: Box<dyn Stream>, broker: Broker) -> Result<Self, h2::Error> {
        let permit = ReadPermit::default();
        let mut handshake = h2::server::Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_window_size(requests::WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .handshake(Socket::new(stream, permit.clone()));
        let http2 = poll_fn(|task| {
            permit.grant();
            handshake.poll(task)
        })
        .await?;
        Ok(Self { http2, permit, context: Arc::new(Context::new(broker)), calls: FuturesUnordered::new() })
    }

    /// Dropping the future loses nothing.
    async fn run<R: Runtime>(&mut self) -> Result<(), h2::Error> {
        poll_fn(|task| self.take_turn::<R>(task)).await
    }

    /// This is ready when the connection has ended.
    fn take_turn<R: Runtime>(&mut self, task: &mut task::Context<'_>) -> Poll<Result<(), h2::Error>> {
        while let Poll::Ready(Some(())) = self.calls.poll_next(task) {}
        // Without a permit this only writes. The client can then make its next calls while these are read.
        if self.http2.poll_closed(task)?.is_ready() {
            return Poll::Ready(Ok(()));
        }

        self.permit.grant();
        let call_count = self.calls.len();
        let (mut requests, mut answerers) = (Vec::new(), Vec::new());
        while let Poll::Ready(next) = self.http2.poll_accept(task) {
            let Some((request, answerer)) = next.transpose()? else { return Poll::Ready(Ok(())) };
            match rpc::accept::<R>(&self.context, request, answerer) {
                Accepted::Whole(request, answerer) => {
                    requests.push(request);
                    answerers.push(answerer);
                }
                Accepted::Open(call) => self.calls.push(call),
                Accepted::Refused => {}
            }
        }
        for (begun, answerer) in self.context.begin_all(&requests).zip(answerers) {
            self.calls.push(Box::pin(rpc::answer(self.context.clone(), begun, answerer)));
        }
        if self.calls.len() > call_count {
            // They are first polled in the next turn. By then the store may have what they wait for.
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }
}
