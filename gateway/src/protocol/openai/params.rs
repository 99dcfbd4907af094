//! The parameters of a request, or of an object within it. Every refusal names its parameter.

use reins_mesh::error::{self, invalid};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::message::malformed;
use crate::protocol::codec::json_text;

pub(super) struct Params {
    /// Where the object is in the request, such as `messages[2]`.
    path: String,
    fields: Map<String, Value>,
}

impl Params {
    pub fn parse(body: &[u8]) -> Result<Self, Status> {
        let not_json = |error| malformed(format!("the body is not a JSON object: {error}"));
        let fields = match body {
            [] => Map::new(),
            _ => serde_json::from_slice(json_text(body)?).map_err(not_json)?,
        };
        Ok(Self { path: String::new(), fields })
    }

    fn within(path: String, value: Value) -> Result<Self, Status> {
        match value {
            Value::Object(fields) => Ok(Self { path, fields }),
            _ => Err(invalid(&path, "must be an object")),
        }
    }

    pub fn path(&self, name: &str) -> String {
        let name = &name[..name.floor_char_boundary(64)];
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    /// Removes a parameter. Null is the same as none.
    pub fn value(&mut self, name: &str) -> Option<Value> {
        self.fields.remove(name).filter(|value| !value.is_null())
    }

    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Status> {
        let value = self.value(name).map(serde_json::from_value).transpose();
        value.map_err(|error| invalid(&self.path(name), format!("{:.200}", error.to_string())))
    }

    pub fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Status> {
        self.take(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn missing(&self, name: &str) -> Status {
        invalid(&self.path(name), "is required")
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Self>, Status> {
        self.value(name).map(|value| Self::within(self.path(name), value)).transpose()
    }

    /// The objects of a list, which is empty if it is not there.
    pub fn objects(&mut self, name: &str) -> Result<Vec<Self>, Status> {
        let list = match self.value(name) {
            None => Vec::new(),
            Some(Value::Array(list)) => list,
            Some(_) => return Err(invalid(&self.path(name), "must be a list")),
        };
        let within = |(index, value)| Self::within(format!("{}[{index}]", self.path(name)), value);
        list.into_iter().enumerate().map(within).collect()
    }

    /// Takes a parameter that may have several forms, if it is a string.
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.fields.get(name)?.is_string().then(|| self.take(name).ok())??
    }

    /// Refuses a parameter that asks for anything but what Reins does anyway.
    pub fn allow_only(&mut self, name: &str, usual: &[Value]) -> Result<(), Status> {
        match self.value(name) {
            Some(value) if !usual.contains(&value) => {
                Err(self.unsupported(name, "Reins cannot honour this; leave it out"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses whatever has not been taken.
    pub fn finish(mut self) -> Result<(), Status> {
        let names = Vec::from_iter(self.fields.keys().cloned());
        names.iter().try_for_each(|name| self.allow_only(name, &[]))
    }

    pub fn unsupported(&self, name: &str, why: &str) -> Status {
        let path = self.path(name);
        let mut details = ErrorDetails::with_error_info("UNSUPPORTED_PARAMETER", error::DOMAIN, []);
        details.add_bad_request_violation(&path, why);
        Status::with_error_details(Code::InvalidArgument, format!("{path}: {why}"), details)
    }
}
