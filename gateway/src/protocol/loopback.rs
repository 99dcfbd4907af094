//! The listener without TLS, so that a browser or a client on this machine needs no certificate.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use http::StatusCode;
use http::header::HOST;
use http::uri::Authority;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// The listener that a request came to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Tls,
    Loopback,
}

pub(super) async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    (TcpListener::bind(address).await)
        .with_context(|| format!("cannot listen on {address}; choose another --console-listen"))
}

pub(super) async fn serve(listener: TcpListener, routes: Router, shutdown: CancellationToken) {
    // Without this, the small writes of a stream wait for each other.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    let server = axum::serve(listener, routes.layer(middleware::from_fn(check_host)));
    if let Err(error) = server.with_graceful_shutdown(shutdown.cancelled_owned()).await {
        tracing::error!(%error, "the plain listener stopped");
    }
}

/// Prevents DNS rebinding, in which a site points its own name at this machine and so becomes the
/// console's origin.
async fn check_host(request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    if host.is_some_and(names_this_machine) {
        return next.run(request).await;
    }
    (StatusCode::MISDIRECTED_REQUEST, "Call this port as localhost or 127.0.0.1.\n").into_response()
}

/// Any port is accepted, since a tunnel may change it.
fn names_this_machine(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_names_are_this_machine() {
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:7444", "[::1]:7444"] {
            assert!(names_this_machine(host), "{host}");
        }
        for host in ["", "localhost.example:7444", "127.0.0.1.example", "192.0.2.1", "0.0.0.0"] {
            assert!(!names_this_machine(host), "{host}");
        }
    }
}
