//! One HTTP/2 connection to one replica, opened again whenever it is lost.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tonic::body::Body;

use crate::Service;
use crate::coalesce::Coalescing;
use crate::server::{CONNECTION_WINDOW, MAX_HEADERS, STREAM_WINDOW};
use crate::tls::Credentials;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit while there is another replica to try. A pod that has gone stays in DNS for up to half
/// a minute, and nothing answers at its address, not even with a refusal.
const BRIEF_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a replica that could not be reached is tried last.
const SUSPECT_FOR: Duration = Duration::from_secs(5);
/// A frozen peer keeps its socket open, so only unanswered pings give it away.
const PING_EVERY: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(7);

pub(crate) struct Endpoint {
    pub address: SocketAddr,
    open: ArcSwapOption<Connection>,
    failure: ArcSwapOption<Failure>,
    connecting: Mutex<()>,
}

struct Connection {
    sender: SendRequest<Body>,
    credentials: Arc<Credentials>,
}

struct Failure {
    at: Instant,
    cause: String,
}

impl Endpoint {
    pub fn new(address: SocketAddr) -> Self {
        let (open, failure) = Default::default();
        Self { address, open, failure, connecting: Mutex::new(()) }
    }

    pub fn is_suspect(&self) -> bool {
        self.failure.load().as_ref().is_some_and(|failure| failure.at.elapsed() < SUSPECT_FOR)
    }

    /// A way to send requests to `service` here, or the reason why there is none.
    pub async fn sender(
        &self,
        service: Service,
        credentials: &Arc<Credentials>,
        has_alternative: bool,
    ) -> Result<SendRequest<Body>, String> {
        if let Some(sender) = self.usable(credentials) {
            return Ok(sender);
        }
        let asked = Instant::now();
        let _one_at_a_time = self.connecting.lock().await;
        // Calls that queued behind an attempt share its outcome.
        if let Some(sender) = self.usable(credentials) {
            return Ok(sender);
        }
        if let Some(failure) = self.failure.load_full().filter(|failure| failure.at > asked) {
            return Err(failure.cause.clone());
        }

        // Boxed, or the future of every call would have room for a handshake.
        let connecting = Box::pin(self.connect(service, credentials));
        let limit = if has_alternative { BRIEF_CONNECT_TIMEOUT } else { CONNECT_TIMEOUT };
        let cause = match timeout(limit, connecting).await {
            Ok(Ok(sender)) => {
                let open = Connection { sender: sender.clone(), credentials: credentials.clone() };
                self.open.store(Some(Arc::new(open)));
                self.failure.store(None);
                return Ok(sender);
            }
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => format!("no answer in {} s", limit.as_secs()),
        };
        self.failure.store(Some(Arc::new(Failure { at: Instant::now(), cause: cause.clone() })));
        Err(cause)
    }

    fn usable(&self, credentials: &Arc<Credentials>) -> Option<SendRequest<Body>> {
        let open = self.open.load();
        let open = open.as_ref()?;
        (!open.sender.is_closed() && Arc::ptr_eq(&open.credentials, credentials))
            .then(|| open.sender.clone())
    }

    async fn connect(
        &self,
        service: Service,
        credentials: &Credentials,
    ) -> anyhow::Result<SendRequest<Body>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let connector = TlsConnector::from(credentials.client.clone());
        let stream = connector.connect(service.server_name(), socket).await?;
        let (sender, connection) = Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADERS)
            .handshake(TokioIo::new(Coalescing::new(stream)))
            .await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
