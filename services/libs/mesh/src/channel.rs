//! A gRPC channel to every replica of a service.
//!
//! It resolves its names again and again and picks a replica for each call, so that new pods get
//! traffic and dead ones lose it. It sends a request again only if it was certainly not read.

use std::error::Error;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use arc_swap::ArcSwap;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Request, Response, Uri};
use hyper::body::Incoming;
use tokio::net::lookup_host;
use tokio::sync::watch;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::endpoint::Endpoint;
use crate::rpc_telemetry::Sent;
use crate::tls::Credentials;
use crate::{Service, error, versions};

const RESOLVE_EVERY: Duration = Duration::from_secs(2);

/// Cheap to clone. Pass it to any generated client's `new`.
#[derive(Clone)]
pub struct Channel(Arc<Shared>);

struct Shared {
    service: Service,
    authority: Authority,
    /// `host:port` pairs, separated by commas.
    target: String,
    credentials: watch::Receiver<Arc<Credentials>>,
    endpoints: ArcSwap<Vec<Arc<Endpoint>>>,
    turn: AtomicUsize,
    /// Whether the caller has another channel to try after this one.
    has_alternative: bool,
}

impl Channel {
    /// A channel to `service` at `target`: one or more `host:port`, separated by commas.
    /// Nothing connects until the first call.
    pub fn new(
        service: Service,
        target: &str,
        credentials: watch::Receiver<Arc<Credentials>>,
    ) -> Self {
        let channel = Self::over(service, target.to_owned(), credentials, Vec::new(), false);
        if target.split(',').any(|address| address.trim().parse::<SocketAddr>().is_err()) {
            let weak = Arc::downgrade(&channel.0);
            tokio::spawn(async move {
                while let Some(shared) = weak.upgrade() {
                    shared.resolve().await;
                    drop(shared);
                    tokio::time::sleep(RESOLVE_EVERY).await;
                }
            });
        }
        channel
    }

    fn over(
        service: Service,
        target: String,
        credentials: watch::Receiver<Arc<Credentials>>,
        endpoints: Vec<Arc<Endpoint>>,
        has_alternative: bool,
    ) -> Self {
        Self(Arc::new(Shared {
            service,
            authority: service.identity().try_into().expect("identities are valid authorities"),
            target,
            credentials,
            endpoints: ArcSwap::from_pointee(endpoints),
            turn: AtomicUsize::new(0),
            has_alternative,
        }))
    }

    /// What the channel was pointed at.
    pub fn target(&self) -> &str {
        &self.0.target
    }

    /// A channel to each single replica, in the order in which one call should try them.
    pub async fn replicas(&self) -> Vec<Self> {
        self.one_each(self.0.candidates().await)
    }

    /// As [`Self::replicas`], in an order that depends only on `key`, so that all calls with one key
    /// go to one replica. When a replica comes or goes, only its own share of the keys moves.
    pub async fn replicas_for(&self, key: impl Hash) -> Vec<Self> {
        let mut endpoints = self.0.candidates().await;
        endpoints.sort_by_cached_key(|endpoint| {
            let score =
                BuildHasherDefault::<DefaultHasher>::new().hash_one((&key, endpoint.address));
            (endpoint.is_suspect(), score)
        });
        self.one_each(endpoints)
    }

    fn one_each(&self, endpoints: Vec<Arc<Endpoint>>) -> Vec<Self> {
        let (Shared { service, credentials, .. }, count) = (&*self.0, endpoints.len());
        let pinned = |(number, endpoint): (usize, Arc<Endpoint>)| {
            Self::over(
                *service,
                endpoint.address.to_string(),
                credentials.clone(),
                vec![endpoint],
                number < count,
            )
        };
        (1..).zip(endpoints).map(pinned).collect()
    }
}

impl Shared {
    /// A failed look-up keeps the replicas that are known: they may well outlive the name server.
    async fn resolve(&self) {
        let mut addresses = Vec::new();
        for name in self.target.split(',') {
            addresses.extend(lookup_host(name.trim()).await.into_iter().flatten());
        }
        addresses.sort();
        addresses.dedup();
        if addresses.is_empty() {
            return;
        }
        self.endpoints.rcu(|known| {
            let endpoint = |address: &SocketAddr| {
                let known = known.iter().find(|endpoint| endpoint.address == *address);
                known.cloned().unwrap_or_else(|| Arc::new(Endpoint::new(*address)))
            };
            addresses.iter().map(endpoint).collect::<Vec<_>>()
        });
    }

    /// The replicas in turn, with those that lately failed at the end.
    async fn candidates(&self) -> Vec<Arc<Endpoint>> {
        if self.endpoints.load().is_empty() {
            self.resolve().await;
        }
        let (mut healthy, suspect): (Vec<_>, Vec<_>) =
            self.endpoints.load().iter().cloned().partition(|endpoint| !endpoint.is_suspect());
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % healthy.len().max(1);
        healthy.rotate_left(first);
        healthy.extend(suspect);
        healthy
    }

    async fn send_in_time(&self, request: Request<Body>) -> Result<Response<Incoming>, Status> {
        let Some(limit) = grpc_timeout(request.headers()) else {
            return self.send(request).await;
        };
        tokio::time::timeout(limit, self.send(request)).await.unwrap_or_else(|_| {
            let message = format!("the {} did not answer in {limit:.1?}", self.service);
            Err(Status::deadline_exceeded(message))
        })
    }

    async fn send(&self, mut request: Request<Body>) -> Result<Response<Incoming>, Status> {
        let Self { service, target, .. } = self;
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        uri.scheme = Some(Scheme::HTTPS);
        uri.authority = Some(self.authority.clone());
        *request.uri_mut() = Uri::from_parts(uri).map_err(|e| Status::internal(e.to_string()))?;

        let (buffered, newer) = versions::declare(request).await?;
        let is_safe_to_pass_on = versions::is_safe_to_pass_on(*service, buffered.uri().path());
        let candidates = self.candidates().await;
        // The copy is for the next replica, in case this one is too old for the request.
        let needs_spare = newer.is_some() || (is_safe_to_pass_on && candidates.len() > 1);
        let spare = needs_spare.then(|| buffered.clone());
        let mut request = buffered.map(Body::new);
        let (mut too_old, mut unread) = (None, None);

        let credentials = self.credentials.borrow().clone();
        let mut cause = String::from("the name has no address");
        for (number, endpoint) in (1..).zip(&candidates) {
            let has_alternative = self.has_alternative || number < candidates.len();
            // The second try is for a connection that closed just as it was chosen.
            for _ in 0..2 {
                let mut sender =
                    match endpoint.sender(*service, &credentials, has_alternative).await {
                        Ok(sender) => sender,
                        Err(failure) => {
                            cause = failure;
                            break;
                        }
                    };
                let mut failure = match sender.try_send_request(request).await {
                    Ok(response) => match &spare {
                        Some(spare) if versions::is_refusal(response.headers()) => {
                            request = spare.clone().map(Body::new);
                            too_old = newer.as_ref().map(|it| versions::too_old(*service, it));
                            break;
                        }
                        Some(spare)
                            if is_safe_to_pass_on
                                && versions::cannot_read_row(response.headers()) =>
                        {
                            request = spare.clone().map(Body::new);
                            unread = Some(response);
                            break;
                        }
                        _ => return Ok(response),
                    },
                    Err(failure) => failure,
                };
                let unsent = failure.take_message();
                cause = format!("{:#}", anyhow::Error::from(failure.into_error()));
                request = unsent.ok_or_else(|| {
                    let message = format!("lost the connection to the {service}: {cause}");
                    error::status(Code::Unavailable, "CONNECTION_LOST", message)
                })?;
            }
        }
        if let Some(response) = unread {
            return Ok(response);
        }
        let message = format!("cannot reach the {service} at {target}: {cause}");
        let mut status = too_old
            .unwrap_or_else(|| error::status(Code::Unavailable, "SERVICE_UNREACHABLE", message));
        status.set_source(Arc::new(NeverSent));
        Err(status)
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = Status;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Status>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (shared, sent) = (self.0.clone(), Sent::begin(&mut request));
        Box::pin(async move {
            let outcome = shared.send_in_time(request).await;
            sent.end(&outcome);
            outcome
        })
    }
}

/// The limit that `tonic::Request::set_timeout` or any other gRPC client put on a call.
pub fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

/// Whether a failed call certainly never left this process. The mark is not part of the status on
/// the wire, so a service that relays such an error does not pass it on.
pub fn never_sent(status: &Status) -> bool {
    status.source().is_some_and(|source| source.is::<NeverSent>())
}

#[derive(Debug)]
struct NeverSent;

impl fmt::Display for NeverSent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the request was not sent")
    }
}

impl Error for NeverSent {}
