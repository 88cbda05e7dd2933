//! The pages of `--metrics`: `/live`, `/ready`, `/health` and `/metrics`.
//!
//! They are served from before the server starts until the process ends. Otherwise a supervisor would take a long
//! recovery, or a stop that waits for clients, for a dead process.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use ogive_core::broker::Broker;
use ogive_tokio::{NameServer, Server};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::metrics;

/// The server reserves file descriptors for this many, so the pages stay reachable when clients have used up the rest.
const MAX_CONNECTIONS: usize = 16;
/// How long a client has to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection serves one request, within this time.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_secs(1);
/// The server's other sockets get a turn after each this many bytes of a page.
const CHUNK_BYTES: usize = 256 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The server's end of the pages. Once it is dropped, they say that the server is stopping.
pub(crate) struct Monitor {
    questions: mpsc::Receiver<(Question, oneshot::Sender<Page>)>,
    has_started: watch::Sender<bool>,
}

/// The server that the pages tell of.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Broker(&'a Server),
    NameServer(&'a NameServer),
}

impl Monitor {
    /// Begins to serve the pages, if there is an address for them.
    pub(crate) async fn start(address: Option<&str>) -> Result<Self> {
        let (sender, questions) = mpsc::channel(MAX_CONNECTIONS);
        let has_started = watch::Sender::new(false);
        if let Some(address) = address {
            let listener =
                TcpListener::bind(address).await.with_context(|| format!("cannot serve metrics on {address}"))?;
            // Programs wait for the word "ready" in the log, so this line must not name that page.
            tracing::info!(metrics = %listener.local_addr()?, "serving /metrics and /health");
            tokio::spawn(Site { listener, questions: sender, has_started: has_started.subscribe() }.serve());
        }
        Ok(Self { questions, has_started })
    }

    /// Fails if `address` is none that [`start`](Self::start) could try to listen on.
    pub(crate) async fn check(address: Option<&str>) -> Result<()> {
        let Some(address) = address else { return Ok(()) };
        lookup_host(address).await.map(drop).with_context(|| format!("cannot serve metrics on {address}"))
    }

    /// Answers for a server that has started, until the future is dropped.
    pub(crate) async fn answer_for(mut self, subject: Subject<'_>) -> Infallible {
        self.has_started.send_replace(true);
        let answer = |(question, mut asker): (Question, oneshot::Sender<Page>)| async move {
            tokio::select! {
                page = subject.answer(question) => drop(asker.send(page)),
                () = asker.closed() => {}
            }
        };
        stream::poll_fn(|context| self.questions.poll_recv(context)).for_each_concurrent(None, answer).await;
        pending().await
    }
}

/// The pages that only a running server can give.
#[derive(Clone, Copy)]
enum Question {
    Live,
    Ready,
    Health,
    Metrics,
}

impl Subject<'_> {
    async fn answer(self, question: Question) -> Page {
        match (self, question) {
            // This takes the mutex of each machine, since other threads go on while one is stuck there.
            (Self::Broker(server), Question::Live) => {
                server.name_server_stats();
                server.with_broker(|_, _| Page::ok())
            }
            (Self::Broker(server), Question::Ready) => {
                server.with_broker(|broker, _| why_not_ready(broker)).map_or_else(Page::ok, Page::unavailable)
            }
            (Self::Broker(server), Question::Health) => match metrics::store_status(server).await {
                Ok(status) => status.refusal.map_or_else(Page::ok, |refusal| Page::unavailable(&refusal.to_string())),
                Err(error) => Page::unavailable(&error.to_string()),
            },
            (Self::NameServer(_), Question::Live | Question::Ready | Question::Health) => Page::ok(),
            (Self::Broker(server), Question::Metrics) => Page::metrics(metrics::of_server(server).await),
            (Self::NameServer(name_server), Question::Metrics) => Page::metrics(metrics::of_name_server(name_server)),
        }
    }
}

fn why_not_ready(broker: &Broker) -> Option<&'static str> {
    if broker.is_registered() {
        return None;
    }
    // In controller mode, a broker does not register until it has had its first role.
    Some(match broker.replica_status().filter(|status| status.role_changes == 0) {
        None => "not registered with a name server",
        Some(status) if !status.is_controller_reachable => "fenced: no leader among the controllers answers",
        Some(status) if status.id.is_none() => "fenced: the controller has not given it an id",
        Some(_) => "fenced: the controller has not given it a role",
    })
}

/// The HTTP end of the pages. It runs among the server's tasks, so any answer shows that those get their turns.
struct Site {
    listener: TcpListener,
    questions: mpsc::Sender<(Question, oneshot::Sender<Page>)>,
    has_started: watch::Receiver<bool>,
}

impl Site {
    async fn serve(self) {
        join_all((0..MAX_CONNECTIONS).map(|_| self.serve_one_at_a_time())).await;
    }

    async fn serve_one_at_a_time(&self) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => self.serve_connection(stream).await,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection for metrics");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn serve_connection(&self, stream: TcpStream) {
        let service = service_fn(|request| async move { self.page(request.uri().path()).await.into_response() });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        if let Ok(Err(error)) = timeout(CONNECTION_TIMEOUT, connection).await {
            tracing::debug!(%error, "a request for metrics failed");
        }
    }

    async fn page(&self, path: &str) -> Page {
        let has_started = *self.has_started.borrow();
        let question = match path {
            "/live" if !has_started => return Page::ok(),
            "/live" => return self.ask(Question::Live).await.unwrap_or_else(Page::ok),
            "/ready" if !has_started => return Page::unavailable("starting"),
            "/ready" => Question::Ready,
            "/health" => Question::Health,
            "/metrics" => Question::Metrics,
            _ => return Page::plain(StatusCode::NOT_FOUND, "there is only /live, /ready, /health and /metrics"),
        };
        self.ask(question).await.unwrap_or_else(|| Page::unavailable("stopping"))
    }

    /// Waits for the server to start, if need be. `None` if it is stopping.
    async fn ask(&self, question: Question) -> Option<Page> {
        let (asker, answer) = oneshot::channel();
        self.questions.send((question, asker)).await.ok()?;
        answer.await.ok()
    }
}

struct Page {
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
}

impl Page {
    fn ok() -> Self {
        Self::plain(StatusCode::OK, "ok")
    }

    fn unavailable(reason: &str) -> Self {
        Self::plain(StatusCode::SERVICE_UNAVAILABLE, reason)
    }

    fn plain(status: StatusCode, line: &str) -> Self {
        Self { status, content_type: "text/plain", body: format!("{line}\n").into() }
    }

    fn metrics(text: String) -> Self {
        Self { status: StatusCode::OK, content_type: OPEN_METRICS, body: text.into() }
    }

    fn into_response(self) -> hyper::http::Result<Response<StreamBody<impl Stream<Item = Chunk>>>> {
        let Self { status, content_type, body } = self;
        let length = body.len();
        let chunks = stream::unfold(body, |mut rest| async move {
            yield_now().await;
            let chunk = rest.split_to(rest.len().min(CHUNK_BYTES));
            (!chunk.is_empty()).then_some((Ok(Frame::data(chunk)), rest))
        });
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CONTENT_LENGTH, length)
            .body(StreamBody::new(chunks))
    }
}

type Chunk = Result<Frame<Bytes>, Infallible>;
