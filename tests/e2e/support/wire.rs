//! Calls any RPC by any protocol that carries RPCs, with nothing but an HTTP client.

use std::time::Duration;

use axum::http::{self, HeaderMap, HeaderName};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use reins::output::descriptors;
use serde_json::Value;
use tonic::{Code, Status};

use super::{Mesh, PATIENCE, within};

/// How long to listen to a stream that may have nothing more to say.
const QUIET: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wire {
    Grpc,
    GrpcWeb,
    GrpcWebText,
    ConnectJson,
    ConnectProto,
}

impl Wire {
    pub const ALL: [Self; 5] =
        [Self::Grpc, Self::GrpcWeb, Self::GrpcWebText, Self::ConnectJson, Self::ConnectProto];

    fn content_type(self, is_stream: bool) -> &'static str {
        match (self, is_stream) {
            (Self::Grpc, _) => "application/grpc",
            (Self::GrpcWeb, _) => "application/grpc-web+proto",
            (Self::GrpcWebText, _) => "application/grpc-web-text",
            (Self::ConnectJson, false) => "application/json",
            (Self::ConnectJson, true) => "application/connect+json",
            (Self::ConnectProto, false) => "application/proto",
            (Self::ConnectProto, true) => "application/connect+proto",
        }
    }
}

/// A client that trusts the mesh's CA.
pub fn http_client(mesh: &Mesh) -> reqwest::Client {
    reins_mesh::tls::install_provider();
    let ca = reqwest::Certificate::from_pem(&std::fs::read(mesh.home.ca()).unwrap()).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([ca]).build().unwrap()
}

pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The flags and the content of each whole frame.
pub fn unframe(mut bytes: &[u8]) -> Vec<(u8, &[u8])> {
    let mut frames = Vec::new();
    while let Some(([flags, length @ ..], rest)) = bytes.split_first_chunk::<5>()
        && let Some((content, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        frames.push((*flags, content));
        bytes = rest;
    }
    frames
}

#[derive(Clone)]
pub struct Rpc {
    pub wire: Wire,
    pub headers: HeaderMap,
    client: reqwest::Client,
    origin: String,
}

impl Rpc {
    pub fn new(mesh: &Mesh, wire: Wire, key: Option<&str>) -> Self {
        let bearer =
            key.map(|key| (http::header::AUTHORIZATION, format!("Bearer {key}").parse().unwrap()));
        let origin = format!("https://{}", mesh.service("gateway").address);
        Self { wire, headers: bearer.into_iter().collect(), client: http_client(mesh), origin }
    }

    /// Calls the public method of this name.
    pub async fn named(&self, name: &str, fields: Value) -> Result<Value, Status> {
        let services = reins_gateway::methods::services()
            .map(|it| descriptors().get_service_by_name(&it).unwrap());
        let method = services
            .flat_map(|it| Vec::from_iter(it.methods()))
            .find(|it| it.name() == name)
            .unwrap();
        self.call(&method, &fields).await
    }

    /// Sends those of `fields` that the request has. A stream's responses come as a list.
    pub async fn call(&self, method: &MethodDescriptor, fields: &Value) -> Result<Value, Status> {
        let is_stream = method.is_server_streaming();
        let is_framed = is_stream || !matches!(self.wire, Wire::ConnectJson | Wire::ConnectProto);
        let mut body = self.encode(method, fields);
        if is_framed {
            body = frame(&body);
        }
        if self.wire == Wire::GrpcWebText {
            body = BASE64_STANDARD.encode(body).into();
        }
        let url =
            format!("{}/{}/{}", self.origin, method.parent_service().full_name(), method.name());
        let request = self.client.post(url).headers(self.headers.clone()).body(body);
        let request = request.header("content-type", self.wire.content_type(is_stream));
        let response = within(method.name(), request.send()).await.unwrap();
        let is_refusal = !response.status().is_success();
        let patience = if method.name().starts_with("Watch") { QUIET } else { PATIENCE };
        let (mut bytes, mut ending) = read(response, patience).await;
        if is_refusal {
            return Err(connect_error(&serde_json::from_slice(&bytes).unwrap()));
        }
        if self.wire == Wire::GrpcWebText {
            bytes =
                bytes.chunks(4).flat_map(|group| BASE64_STANDARD.decode(group).unwrap()).collect();
        }
        let mut responses = Vec::new();
        for (flags, content) in if is_framed { unframe(&bytes) } else { vec![(0, &*bytes)] } {
            match flags {
                0 => responses.push(self.decode(method, content)),
                2 => {
                    ending = serde_json::from_slice::<Value>(content)
                        .unwrap()
                        .get("error")
                        .map(connect_error)
                }
                _ => ending = Status::from_header_map(&web_trailers(content)),
            }
        }
        match ending.filter(|status| status.code() != Code::Ok) {
            Some(status) => Err(status),
            None => Ok(if is_stream { responses.into() } else { responses.remove(0) }),
        }
    }

    fn encode(&self, method: &MethodDescriptor, fields: &Value) -> Vec<u8> {
        let mut message = DynamicMessage::new(method.input());
        for (name, value) in fields.as_object().unwrap() {
            // Several requests have a field of one name, each with its own type.
            let field = serde_json::json!({ name.trim_end_matches('\''): value });
            if let Ok(part) = DynamicMessage::deserialize(method.input(), field) {
                message.merge(&*part.encode_to_vec()).unwrap();
            }
        }
        if self.wire == Wire::ConnectJson {
            serde_json::to_vec(&message).unwrap()
        } else {
            message.encode_to_vec()
        }
    }

    fn decode(&self, method: &MethodDescriptor, content: &[u8]) -> Value {
        if self.wire == Wire::ConnectJson {
            return serde_json::from_slice(content).unwrap();
        }
        serde_json::to_value(DynamicMessage::decode(method.output(), content).unwrap()).unwrap()
    }
}

/// The body as far as it comes, and the status in gRPC's headers or trailers.
async fn read(response: reqwest::Response, patience: Duration) -> (Vec<u8>, Option<Status>) {
    let (head, body) = http::Response::from(response).into_parts();
    let (mut bytes, mut status) = (Vec::new(), Status::from_header_map(&head.headers));
    let mut frames = http_body_util::BodyStream::new(body);
    while let Ok(Some(frame)) = tokio::time::timeout(patience, frames.next()).await {
        match frame.unwrap().into_data() {
            Ok(data) => bytes.extend(data),
            Err(trailers) => status = Status::from_header_map(trailers.trailers_ref().unwrap()),
        }
    }
    (bytes, status)
}

fn web_trailers(content: &[u8]) -> HeaderMap {
    let fields =
        str::from_utf8(content).unwrap().lines().map(|line| line.split_once(": ").unwrap());
    fields
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect()
}

fn connect_error(error: &Value) -> Status {
    let name = error["code"].as_str().unwrap().replace('_', "");
    let code = (0..=16)
        .map(Code::from)
        .find(|code| format!("{code:?}").eq_ignore_ascii_case(&name))
        .unwrap();
    reins_mesh::error::status(code, connect_reason(error), error["message"].as_str().unwrap())
}

/// The reason in an error of the Connect protocol.
pub fn connect_reason(error: &Value) -> &str {
    let mut details = error["details"].as_array().into_iter().flatten();
    details.find_map(|detail| detail["debug"]["reason"].as_str()).unwrap_or_default()
}
