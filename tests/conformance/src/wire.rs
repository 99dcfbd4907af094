//! gRPC by the name of a method, with JSON in place of generated types.

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use prost_reflect::{DynamicMessage, MethodDescriptor, SerializeOptions};
use reins_contract::DESCRIPTORS;
use reins_mesh::{Service, access};
use serde_json::Value;

/// A method as one service of the mesh serves it.
#[derive(Clone)]
pub struct Method {
    descriptor: MethodDescriptor,
    /// The services that the access table lets call it.
    pub callers: Vec<Service>,
}

impl Method {
    /// Every method that some peer may call on `server`.
    pub fn all(server: Service) -> Vec<Self> {
        let mut all = Vec::new();
        for service in DESCRIPTORS.services() {
            for descriptor in service.methods() {
                let mut method = Self { descriptor, callers: Service::ALL.into() };
                let path = method.path();
                method.callers.retain(|caller| access::allows(*caller, server, &path));
                all.extend(Some(method).filter(|method| !method.callers.is_empty()));
            }
        }
        all
    }

    pub fn named(server: Service, name: &str) -> Result<Self> {
        let found = Self::all(server).into_iter().find(|method| method.name() == name);
        found.with_context(|| format!("the contract of the {server} has no {name}"))
    }

    pub fn name(&self) -> &str {
        self.descriptor.name()
    }

    pub fn path(&self) -> String {
        format!("/{}/{}", self.descriptor.parent_service().full_name(), self.name())
    }

    pub fn is_streaming(&self) -> bool {
        self.descriptor.is_server_streaming()
    }

    pub fn encode(&self, request: Value) -> Result<Bytes> {
        let message = DynamicMessage::deserialize(self.descriptor.input(), request)
            .with_context(|| format!("the check's request for {} is wrong", self.name()))?;
        Ok(message.encode_to_vec().into())
    }

    /// Fields keep the names that they have in the protos, and empty ones are there too.
    pub fn decode(&self, response: Bytes) -> Result<Value> {
        let options = SerializeOptions::new()
            .use_proto_field_name(true)
            .skip_default_fields(false)
            .stringify_64_bit_integers(false);
        let unreadable = || format!("the response of {} is not a valid message", self.name());
        let message =
            DynamicMessage::decode(self.descriptor.output(), response).with_context(unreadable)?;
        let json = message.serialize_with_options(serde_json::value::Serializer, &options);
        json.with_context(unreadable)
    }
}

/// A status code as the protos' comments spell it, such as `NOT_FOUND`.
pub fn code_name(code: tonic::Code) -> String {
    reins_proto::word(code).to_ascii_uppercase()
}
