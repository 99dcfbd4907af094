//! The spans and metrics of every RPC, and the `traceparent` that joins them across processes.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use hyper::body::{Body as HttpBody, Bytes, Frame, SizeHint};
use reins_contract::CURRENT;
use reins_telemetry::metrics::{Counter, Histogram, SECONDS};
use reins_telemetry::{TraceParent, genai, trace};
use tonic::body::Body;
use tonic::{Code, Status};
use tracing::field::Empty;
use tracing::{Instrument, Span, info_span};

static CALLS: Counter<2> =
    Counter::new("reins_rpc_requests_total", "RPCs served, by status code.", ["method", "code"]);
static DURATION: Histogram<1> = Histogram::new(
    "reins_rpc_duration_seconds",
    "Time from a request to the end of its response.",
    ["method"],
    SECONDS,
);

/// Stands for every path that no proto defines, so that a client cannot invent label values.
const OTHER: &str = "_other";

/// The method that a request calls, such as `reins.v1.RunService/GetRun`, unless it is a probe,
/// reflection or not gRPC at all.
fn method<B>(request: &Request<B>) -> Option<&'static str> {
    let path = request.uri().path();
    let content_type = request.headers().get(CONTENT_TYPE)?.as_bytes();
    let measured = is_grpc(content_type) && !path.starts_with("/grpc.");
    measured.then(|| CURRENT.method_name(path).unwrap_or(OTHER))
}

/// Whether a content type is that of gRPC itself, and not of gRPC-Web.
pub fn is_grpc(content_type: &[u8]) -> bool {
    content_type.strip_prefix(b"application/grpc").is_some_and(|rest| !rest.starts_with(b"-"))
}

/// One RPC that is being served. It is counted when dropped, as cancelled if it never ended.
pub struct Served {
    method: Option<&'static str>,
    span: Span,
    started: Instant,
    code: Code,
}

impl Served {
    /// Only a `public` call starts a trace. Between services, one without a trace is a poll.
    pub(crate) fn begin<B>(request: &Request<B>, public: bool) -> Self {
        Self::new(method(request), "grpc", request.headers(), public)
    }

    /// A public call by another protocol than gRPC, whose status its handler has to report.
    pub fn over(protocol: &'static str, method: Option<&'static str>, headers: &HeaderMap) -> Self {
        Self::new(method.or(Some(OTHER)), protocol, headers, true)
    }

    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn report(&mut self, code: Code) {
        self.code = code;
    }

    fn new(
        method: Option<&'static str>,
        protocol: &str,
        headers: &HeaderMap,
        public: bool,
    ) -> Self {
        let parent = headers.get(TraceParent::HEADER).and_then(|v| v.to_str().ok());
        let span = match method {
            None => Span::none(),
            Some(_) if !public && parent.is_none() => Span::none(),
            Some(method) => info_span!(
                parent: None,
                "rpc",
                otel.name = method,
                otel.kind = "server",
                rpc.system.name = protocol,
                rpc.method = method,
                tenant = Empty,
                run_id = Empty,
            ),
        };
        if let Some(parent) = parent {
            trace::set_parent(&span, parent);
        }
        Self { method, span, started: Instant::now(), code: Code::Cancelled }
    }

    /// Runs `handler` in the RPC's span, and follows its response to the end.
    pub(crate) async fn observe(
        mut self,
        handler: impl Future<Output = Result<Response<Body>, Infallible>>,
    ) -> Result<Response<Observed>, Infallible> {
        let response = handler.instrument(self.span.clone()).await?;
        self.note(response.headers());
        Ok(response.map(|body| Observed { body, served: self }))
    }

    fn note(&mut self, headers: &HeaderMap) {
        self.code = code_in(headers).unwrap_or(self.code);
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let Some(method) = self.method else { return };
        let method = method.strip_prefix("reins.v1.").unwrap_or(method);
        CALLS.inc([method, code_name(self.code)]);
        DURATION.observe_duration([method], self.started.elapsed());
        // By OpenTelemetry's conventions, a request that is merely wrong does not fail a server.
        let at_fault = matches!(
            self.code,
            Code::Unknown
                | Code::DeadlineExceeded
                | Code::Unimplemented
                | Code::Internal
                | Code::Unavailable
                | Code::DataLoss
        );
        conclude(&self.span, self.code, at_fault);
    }
}

/// A response's body. A stream's work happens while it is polled, and its status comes last.
pub(crate) struct Observed {
    body: Body,
    served: Served,
}

impl HttpBody for Observed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body, served } = self.get_mut();
        let frame = ready!(served.span.in_scope(|| Pin::new(body).poll_frame(cx)));
        match &frame {
            Some(Ok(frame)) => frame.trailers_ref().into_iter().for_each(|end| served.note(end)),
            Some(Err(status)) => served.code = status.code(),
            None => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// One RPC to another service. Its span ends when the response begins.
pub(crate) struct Sent(Span);

impl Sent {
    /// Adds the current trace, if there is one, to `request`.
    pub fn begin<B>(request: &mut Request<B>) -> Self {
        let current = Span::current();
        let (Some(method), false) = (method(request), current.is_none()) else {
            return Self(Span::none());
        };
        let (span, position) = if trace::exporting() {
            let span = info_span!(
                "rpc",
                otel.name = method,
                otel.kind = "client",
                rpc.system.name = "grpc",
                rpc.method = method,
            );
            let position = trace::of(&span);
            (span, position)
        } else {
            (Span::none(), trace::of(&current))
        };
        if let Ok(value) = HeaderValue::try_from(position.to_string()) {
            request.headers_mut().insert(TraceParent::HEADER, value);
        }
        Self(span)
    }

    pub fn end<B>(self, outcome: &Result<Response<B>, Status>) {
        let code = match outcome {
            Ok(response) => code_in(response.headers()).unwrap_or(Code::Ok),
            Err(status) => status.code(),
        };
        conclude(&self.0, code, code != Code::Ok);
    }
}

fn conclude(span: &Span, code: Code, failed: bool) {
    let name = code_name(code);
    genai::set_text(span, "rpc.response.status_code", name);
    if failed {
        trace::fail(span, name, name);
    }
}

fn code_in(headers: &HeaderMap) -> Option<Code> {
    Some(Code::from_bytes(headers.get("grpc-status")?.as_bytes()))
}

fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(path: &str) -> Request<()> {
        Request::post(path).header(CONTENT_TYPE, "application/grpc").body(()).unwrap()
    }

    #[test]
    fn only_defined_methods_become_labels() {
        let defined = "reins.v1.RunService/GetRun";
        assert_eq!(method(&request(&format!("/{defined}"))), Some(defined));
        assert_eq!(method(&request("/reins.v1.RunService/Invented")), Some(OTHER));
        assert_eq!(method(&request("/grpc.health.v1.Health/Check")), None);
    }

    #[test]
    fn a_call_that_its_client_abandons_is_counted_as_cancelled() {
        drop(Served::begin(&request("/reins.v1.RunService/WatchRun"), true));
        let sample = r#"reins_rpc_requests_total{method="RunService/WatchRun",code="CANCELLED"} 1"#;
        assert!(reins_telemetry::metrics::render().contains(sample));
    }
}
