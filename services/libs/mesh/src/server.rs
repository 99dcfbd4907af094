//! The accept loop: TLS, the peer's identity, the access table, and a graceful end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use reins_fair::scheduled;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Code;
use tonic::body::Body;
use tonic::service::Routes;
use tower::ServiceExt;

use crate::coalesce::Coalescing;
use crate::rpc_telemetry::Served;
use crate::{Service, access, caller, error, versions};

/// What one stream may have in flight, and so what a slow reader can make its peer buffer.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// Far larger, so that stalled streams do not stall the connection that they share.
pub(crate) const CONNECTION_WINDOW: u32 = i32::MAX as u32;
pub(crate) const MAX_HEADERS: u32 = 64 << 10;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const PING_EVERY: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 16_384;
const MAX_PUBLIC_STREAMS: u32 = 16_384;
const PUBLIC_CONNECTION_WINDOW: u32 = 4 << 20;

/// The request extension that tells where a connection comes from.
#[derive(Clone, Copy, Debug)]
pub struct RemoteAddr(pub SocketAddr);

/// Who may come in.
#[derive(Clone, Copy)]
pub(crate) enum Listener {
    /// The services that the access table admits to this one.
    Internal(Service),
    /// Anyone: the routes check credentials themselves.
    Public,
}

pub(crate) struct Server<T> {
    pub kind: Listener,
    pub routes: Routes,
    pub tls: watch::Receiver<T>,
    pub config: fn(&T) -> Arc<ServerConfig>,
    pub shutdown: CancellationToken,
}

impl<T: Send + Sync + 'static> Server<T> {
    /// Serves until shutdown, then gives calls in progress up to `drain` to finish.
    pub async fn run(self, listener: TcpListener, drain: Duration) {
        let (server, connections) = (Arc::new(self), TaskTracker::new());
        while let Some(accepted) = server.shutdown.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
                Ok((socket, remote)) => {
                    let server = server.clone();
                    connections.spawn(async move {
                        if let Err(error) = server.converse(socket, remote).await {
                            tracing::debug!(%remote, %error, "a connection ended early");
                        }
                    });
                }
                Err(error) => {
                    // Usually for want of file descriptors, which a moment may free.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        connections.close();
        if timeout(drain, connections.wait()).await.is_err() {
            tracing::warn!(connections = connections.len(), "stopped with calls in progress");
        }
    }

    async fn converse(&self, socket: TcpStream, remote: SocketAddr) -> Result<(), tower::BoxError> {
        socket.set_nodelay(true)?;
        let mut tls = self.tls.clone();
        let acceptor = TlsAcceptor::from((self.config)(&tls.borrow_and_update()));
        let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(socket)).await??;
        let chain = stream.get_ref().1.peer_certificates();
        let peer = chain.and_then(|chain| Service::named_by(chain.first()?));

        let (kind, routes) = (self.kind, self.routes.clone());
        let service = hyper::service::service_fn(move |request| {
            let served = Served::begin(&request, matches!(kind, Listener::Public));
            served.observe(kind.admit(routes.clone(), peer, remote, request))
        });
        let http = self.kind.http();
        let mut connection =
            std::pin::pin!(http.serve_connection(TokioIo::new(Coalescing::new(stream)), service));
        tokio::select! {
            ended = connection.as_mut() => return ended,
            () = self.shutdown.cancelled() => {}
            // The peer must prove itself again, in case its CA has just been withdrawn.
            Ok(()) = tls.changed() => {}
        }
        connection.as_mut().graceful_shutdown();
        connection.await
    }
}

impl Listener {
    fn http(self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new());
        let mut http2 = builder.http2();
        http2
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .max_header_list_size(MAX_HEADERS)
            .initial_stream_window_size(STREAM_WINDOW);
        match self {
            // One connection carries all of a replica's calls, and may cancel many at once.
            Self::Internal(_) => http2
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_concurrent_streams(None)
                .max_pending_accept_reset_streams(usize::MAX),
            Self::Public => http2
                .initial_connection_window_size(PUBLIC_CONNECTION_WINDOW)
                .max_concurrent_streams(MAX_PUBLIC_STREAMS),
        };
        builder
    }

    async fn admit(
        self,
        routes: Routes,
        peer: Option<Service>,
        remote: SocketAddr,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        request.extensions_mut().insert(RemoteAddr(remote));
        if let Self::Internal(server) = self {
            let path = request.uri().path();
            let Some(peer) = peer.filter(|peer| access::allows(*peer, server, path)) else {
                let who = peer.map_or("holder of this certificate", Service::name);
                let message = format!("the {who} may not call {path} on the {server}");
                tracing::warn!(%remote, "{message}");
                return Ok(
                    error::status(Code::PermissionDenied, "PEER_REFUSED", message).into_http()
                );
            };
            request.extensions_mut().insert(peer);
            let flow = caller::flow_of(request.headers());
            return Ok(scheduled(flow, versions::serve(routes, peer, request.map(Body::new))).await);
        }
        routes.oneshot(request).await
    }
}
