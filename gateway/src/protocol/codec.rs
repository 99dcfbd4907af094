//! The messages of Connect and gRPC-Web: protobuf, or its JSON mapping.

use bytes::Bytes;
use http::HeaderMap;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use tonic::Status;

use super::body::put_frame;
use crate::limits::{Admission, check_value_count};
use crate::message::{malformed, unreadable};
use crate::methods::Method;
use crate::pipeline::Payload;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Proto,
    Json,
    /// JSON with every default spelled out and 64-bit integers as numbers. Any reader of the mapping
    /// takes it, and a script needs no generated code for it.
    ExplicitJson,
}

impl Codec {
    pub fn json(headers: &HeaderMap) -> Self {
        match headers.get("reins-json") {
            Some(style) if style == "explicit" => Self::ExplicitJson,
            _ => Self::Json,
        }
    }

    /// A request's message as the pipeline takes it.
    pub fn request<P>(self, method: Option<&Method>, payload: P) -> Decoded<P> {
        let json = match method {
            Some(method) if self != Self::Proto => Some(method.descriptor.input()),
            _ => None,
        };
        Decoded { payload, json }
    }

    /// A response's message as the client takes it.
    pub fn response(self, method: Option<&Method>, encoded: Bytes) -> Result<Bytes, Status> {
        let method = match method {
            Some(method) if self != Self::Proto => method,
            _ => return Ok(encoded),
        };
        let is_compact = self == Self::Json;
        let options = SerializeOptions::new()
            .skip_default_fields(is_compact)
            .stringify_64_bit_integers(is_compact);
        let mut json = serde_json::Serializer::new(Vec::with_capacity(encoded.len() + 64));
        let message =
            DynamicMessage::decode(method.descriptor.output(), encoded).map_err(unreadable)?;
        (message.serialize_with_options(&mut json, &options))
            .map_err(|error| Status::internal(format!("a response has no JSON form: {error}")))?;
        Ok(json.into_inner().into())
    }

    /// Appends a frame for each message, up to the first error.
    pub fn put_frames(
        self,
        frames: &mut Vec<u8>,
        method: Option<&Method>,
        messages: Vec<Result<Bytes, Status>>,
    ) -> Result<(), Status> {
        for message in messages {
            put_frame(frames, 0, &self.response(method, message?)?);
        }
        Ok(())
    }
}

/// A JSON body that is worth parsing, without the byte-order mark of a file that Windows saved.
pub(super) fn json_text(body: &[u8]) -> Result<&[u8], Status> {
    check_value_count(body)?;
    Ok(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
}

pub(super) struct Decoded<P> {
    payload: P,
    /// The type of the message, if it comes as JSON.
    json: Option<MessageDescriptor>,
}

impl<P: Payload + Send> Payload for Decoded<P> {
    async fn read(self, admission: &mut Admission) -> Result<Bytes, Status> {
        let bytes = self.payload.read(admission).await?;
        let descriptor = match self.json {
            Some(descriptor) if !bytes.is_empty() => descriptor,
            _ => return Ok(bytes),
        };
        let mut json = serde_json::Deserializer::from_slice(json_text(&bytes)?);
        let message = DynamicMessage::deserialize(descriptor, &mut json).map_err(malformed)?;
        json.end().map_err(malformed)?;
        Ok(message.encode_to_vec().into())
    }
}
