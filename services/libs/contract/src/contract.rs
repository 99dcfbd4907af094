//! Compares encoded messages with what one version of the contract declares.

use std::collections::HashMap;
use std::fmt;

use prost::Message;
use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

use crate::CURRENT;

/// The lowest number of a field that a reader may skip if it does not know it.
pub const FIRST_ADVISORY: u32 = 100;
/// No deeper than this does `prost` decode.
const MAX_DEPTH: usize = 100;

/// Types are named without their package, such as `RunSpec`.
#[derive(Default)]
pub struct Contract {
    messages: HashMap<String, Vec<Field>>,
    enums: HashMap<String, Vec<i32>>,
    /// The request and the response of each RPC, by its path.
    methods: HashMap<String, (String, String)>,
}

struct Field {
    number: u32,
    name: String,
    /// Empty for a scalar.
    type_name: String,
}

/// A field, or a value of an enum in it, that a contract does not declare.
#[derive(Clone, Debug, PartialEq)]
pub struct Unknown {
    message: String,
    number: u32,
    value: Option<i32>,
}

/// One field on the wire.
struct Part<'a> {
    number: u32,
    wire_type: WireType,
    /// Its value, without a length.
    value: &'a [u8],
    whole: &'a [u8],
}

impl Contract {
    pub(crate) fn new(descriptors: &[u8]) -> Self {
        let files = FileDescriptorSet::decode(descriptors).expect("the descriptors are valid").file;
        let mut contract = Self::default();
        for file in files.iter().filter(|file| file.package() == "reins.v1") {
            contract.add_types("", &file.message_type, &file.enum_type);
            for service in &file.service {
                contract.methods.extend(service.method.iter().map(|method| {
                    let path = format!("/reins.v1.{}/{}", service.name(), method.name());
                    (path, (short(method.input_type()), short(method.output_type())))
                }));
            }
        }
        contract
    }

    fn add_types(
        &mut self,
        scope: &str,
        messages: &[DescriptorProto],
        enums: &[EnumDescriptorProto],
    ) {
        for declared in enums {
            let numbers = declared.value.iter().map(|value| value.number()).collect();
            self.enums.insert(format!("{scope}{}", declared.name()), numbers);
        }
        for message in messages {
            let name = format!("{scope}{}", message.name());
            self.add_types(&format!("{name}."), &message.nested_type, &message.enum_type);
            let fields = message.field.iter().map(|field| Field {
                number: field.number() as u32,
                name: field.name().to_owned(),
                type_name: short(field.type_name()),
            });
            self.messages.insert(name, fields.collect());
        }
    }

    /// The types of an RPC's request and response.
    pub fn method(&self, path: &str) -> Option<(&str, &str)> {
        self.methods.get(path).map(|(request, response)| (&**request, &**response))
    }

    /// Fails if a message holds something that this contract lacks and a reader must not skip.
    pub fn check(&self, message: &str, encoded: &[u8]) -> Result<(), Unknown> {
        self.find(message, encoded, FIRST_ADVISORY, 0)
    }

    /// Looks for unknown enum values, and for unknown fields with numbers `below` a limit.
    fn find(&self, message: &str, encoded: &[u8], below: u32, depth: usize) -> Result<(), Unknown> {
        let (Some(fields), ..MAX_DEPTH) = (self.messages.get(message), depth) else {
            return Ok(());
        };
        for Part { number, wire_type, mut value, .. } in parts(encoded) {
            let unknown = |value| Err(Unknown { message: message.to_owned(), number, value });
            match fields.iter().find(|field| field.number == number) {
                None if number < below => return unknown(None),
                Some(Field { type_name, .. }) if !type_name.is_empty() => {
                    if let Some(known) = self.enums.get(type_name) {
                        // A repeated enum is a run of varints.
                        while let Ok(given) = decode_varint(&mut value) {
                            if !known.contains(&(given as i32)) {
                                return unknown(Some(given as i32));
                            }
                        }
                    } else if wire_type == WireType::LengthDelimited {
                        self.find(type_name, value, below, depth + 1)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The message without the fields that this contract lacks, if it may have any. A resource that
    /// would lose a setting is refused, since whoever applied that copy again would lose it for good.
    pub fn prune(&self, message: &str, encoded: &[u8]) -> Result<Option<Vec<u8>>, Unknown> {
        if self.find(message, encoded, u32::MAX, 0).is_ok() {
            return Ok(None);
        }
        if message == "Resource" {
            self.check(message, encoded)?;
        }
        let mut kept = Vec::new();
        for Part { number, wire_type, value, whole } in parts(encoded) {
            let Some(field) = self.field(message, number) else { continue };
            match self.prune(&field.type_name, value)? {
                Some(pruned) if wire_type == WireType::LengthDelimited => {
                    encode_key(number, wire_type, &mut kept);
                    encode_varint(pruned.len() as u64, &mut kept);
                    kept.extend(pruned);
                }
                _ => kept.extend_from_slice(whole),
            }
        }
        Ok(Some(kept))
    }

    fn field(&self, message: &str, number: u32) -> Option<&Field> {
        self.messages.get(message)?.iter().find(|field| field.number == number)
    }
}

fn short(type_name: &str) -> String {
    type_name.trim_start_matches(".reins.v1.").to_owned()
}

/// The fields of a message, up to any damage. Reporting that is left to whoever decodes it.
fn parts(mut rest: &[u8]) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let whole = rest;
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let mut value = rest;
        skip_field(wire_type, number, &mut rest, DecodeContext::default()).ok()?;
        if wire_type == WireType::LengthDelimited {
            decode_varint(&mut value).ok()?;
        }
        let [value, whole] = [value, whole].map(|part| &part[..part.len() - rest.len()]);
        Some(Part { number, wire_type, value, whole })
    })
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, number, value } = self;
        if let Some(value) = value {
            write!(f, "the value {value} of ")?;
        }
        match CURRENT.field(message, *number) {
            Some(field) => write!(f, "`{message}.{}`", field.name),
            None => write!(f, "field {number} of `{message}`"),
        }
    }
}
