//! An OTLP collector, over gRPC and over HTTP, that keeps the spans it receives.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::{Request, Response, Status};

use super::{CALLER_SPAN, TRACE_ID};
use crate::support::*;

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub service: String,
    pub name: String,
    pub attributes: BTreeMap<String, String>,
    pub failed: bool,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<ExportTraceServiceRequest>>>);

#[tonic::async_trait]
impl TraceService for Inbox {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.0.lock().push(request.into_inner());
        Ok(Response::new(Default::default()))
    }
}

pub struct Collector {
    address: SocketAddr,
    protocol: &'static str,
    inbox: Inbox,
    _server: JoinSet<()>,
}

impl Collector {
    /// Understands only `protocol`: `grpc` or `http/protobuf`.
    pub async fn start(protocol: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, inbox) = (listener.local_addr().unwrap(), Inbox::default());
        let (mut server, received) = (JoinSet::new(), inbox.clone());
        if protocol == "grpc" {
            let incoming = tonic::transport::server::TcpIncoming::from(listener);
            let grpc =
                tonic::transport::Server::builder().add_service(TraceServiceServer::new(received));
            server.spawn(async { grpc.serve_with_incoming(incoming).await.unwrap() });
        } else {
            let export = move |body: Bytes| async move {
                received.0.lock().push(Message::decode(body).unwrap());
            };
            let http = axum::Router::new().route("/v1/traces", axum::routing::post(export));
            server.spawn(async { axum::serve(listener, http).await.unwrap() });
        }
        Self { address, protocol, inbox, _server: server }
    }

    /// A mesh that exports here.
    pub fn mesh(&self) -> MeshBuilder {
        Mesh::builder()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", self.address))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol)
            .env("OTEL_BSP_SCHEDULE_DELAY", "50")
    }

    /// Everything that has been received, as text to search.
    pub fn everything(&self) -> String {
        format!("{:?}", self.inbox.0.lock())
    }

    pub fn spans(&self) -> Vec<Span> {
        let mut all = Vec::new();
        for batch in self.inbox.0.lock().iter().flat_map(|request| &request.resource_spans) {
            let resource = attributes(&batch.resource.as_ref().unwrap().attributes);
            all.extend(batch.scope_spans.iter().flat_map(|scope| &scope.spans).map(|span| Span {
                trace: hex::encode(&span.trace_id),
                id: hex::encode(&span.span_id),
                parent: hex::encode(&span.parent_span_id),
                service: resource["service.name"].clone(),
                name: span.name.clone(),
                attributes: attributes(&span.attributes),
                failed:
                    span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error),
                start: span.start_time_unix_nano,
                end: span.end_time_unix_nano,
            }));
        }
        all
    }

    /// Waits until the caller's trace is `complete`, with every span's parent in it.
    pub async fn trace(&self, complete: impl Fn(&Trace) -> bool) -> Trace {
        let start = Instant::now();
        eventually("a connected trace", async || {
            let trace =
                Trace(self.spans().into_iter().filter(|span| span.trace == TRACE_ID).collect());
            let done =
                complete(&trace) && trace.0.iter().all(|span| trace.descends(span, CALLER_SPAN));
            assert!(
                done || start.elapsed() < PATIENCE * 9 / 10,
                "the trace is only:\n{}",
                trace.outline()
            );
            done.then_some(trace)
        })
        .await
    }
}

fn attributes(pairs: &[KeyValue]) -> BTreeMap<String, String> {
    let text = |pair: &KeyValue| match pair.value.clone().and_then(|any| any.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    pairs.iter().map(|pair| (pair.key.clone(), text(pair))).collect()
}

pub struct Trace(Vec<Span>);

impl Trace {
    pub fn services(&self) -> BTreeSet<&str> {
        self.0.iter().map(|span| span.service.as_str()).collect()
    }

    pub fn named(&self, name: &str) -> Vec<&Span> {
        self.0.iter().filter(|span| span.name == name).collect()
    }

    /// The one span of that name.
    pub fn only(&self, name: &str) -> &Span {
        let [span] = self.named(name)[..] else { panic!("not one {name} in:\n{}", self.outline()) };
        span
    }

    pub fn by_id(&self, id: &str) -> Option<&Span> {
        self.0.iter().find(|span| span.id == id)
    }

    pub fn descends(&self, span: &Span, ancestor: &str) -> bool {
        span.parent == ancestor
            || self.by_id(&span.parent).is_some_and(|up| self.descends(up, ancestor))
    }

    fn outline(&self) -> String {
        self.0
            .iter()
            .map(|s| format!("{} under {}: {} {}\n", s.id, s.parent, s.service, s.name))
            .collect()
    }
}
