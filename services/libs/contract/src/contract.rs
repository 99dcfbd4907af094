//! Compares encoded messages with what one version of the contract declares.

use std::collections::HashMap;
use std::fmt;

use prost::Message;
use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};

use crate::CURRENT;

/// The lowest number of a field that a reader may skip if it does not know it.
pub const FIRST_ADVISORY: u32 = 100;
/// No deeper than this does `prost` decode.
const MAX_DEPTH: usize = 100;

/// Types are named without their package, such as `RunSpec`.
pub struct Contract {
    messages: Vec<MessageType>,
    /// The index of each message, by its name.
    indexes: HashMap<String, usize>,
    /// The request and the response of each RPC, by its path.
    methods: HashMap<String, (String, String)>,
}

struct MessageType {
    name: String,
    fields: Vec<Field>,
}

struct Field {
    number: u32,
    name: String,
    kind: Kind,
}

/// A field's type. It is resolved once, since every call and every stored event is checked.
enum Kind {
    /// A scalar, or a message of another package.
    Opaque,
    Enum(Vec<i32>),
    Message(usize),
}

/// The types that some files declare, by their names.
#[derive(Default)]
struct Declared<'a> {
    messages: Vec<(String, &'a DescriptorProto)>,
    enums: HashMap<String, Vec<i32>>,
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
        let (mut declared, mut methods) = (Declared::default(), HashMap::new());
        for file in files.iter().filter(|file| file.package() == "reins.v1") {
            declared.add("", &file.message_type, &file.enum_type);
            for service in &file.service {
                methods.extend(service.method.iter().map(|method| {
                    let path = format!("/reins.v1.{}/{}", service.name(), method.name());
                    (path, (short(method.input_type()), short(method.output_type())))
                }));
            }
        }
        let names = declared.messages.iter().map(|(name, _)| name.clone());
        let indexes: HashMap<_, _> = names.zip(0..).collect();
        let resolve = |field: &FieldDescriptorProto| {
            let type_name = short(field.type_name());
            let kind = match (indexes.get(&type_name), declared.enums.get(&type_name)) {
                (Some(index), _) => Kind::Message(*index),
                (None, Some(values)) => Kind::Enum(values.clone()),
                (None, None) => Kind::Opaque,
            };
            Field { number: field.number() as u32, name: field.name().to_owned(), kind }
        };
        let messages = declared.messages.iter().map(|(name, message)| MessageType {
            name: name.clone(),
            fields: message.field.iter().map(resolve).collect(),
        });
        Self { messages: messages.collect(), indexes, methods }
    }

    /// The types of an RPC's request and response.
    pub fn method(&self, path: &str) -> Option<(&str, &str)> {
        self.methods.get(path).map(|(request, response)| (&**request, &**response))
    }

    /// An RPC's path without its first slash, if the contract has that RPC.
    pub fn method_name(&self, path: &str) -> Option<&str> {
        self.methods.get_key_value(path).map(|(path, _)| &path[1..])
    }

    /// Fails if a message holds something that this contract lacks and a reader must not skip.
    pub fn check(&self, message: &str, encoded: &[u8]) -> Result<(), Unknown> {
        self.message(message).map_or(Ok(()), |it| self.find(it, encoded, FIRST_ADVISORY, 0))
    }

    /// The message without the fields that this contract lacks, if it may have any. A resource that
    /// would lose a setting is refused, since whoever applied that copy again would lose it for good.
    pub fn prune(&self, message: &str, encoded: &[u8]) -> Result<Option<Vec<u8>>, Unknown> {
        self.message(message).map_or(Ok(None), |it| self.known_part(it, encoded))
    }

    fn message(&self, name: &str) -> Option<&MessageType> {
        self.indexes.get(name).map(|index| &self.messages[*index])
    }

    /// Looks for unknown enum values, and for unknown fields with numbers `below` a limit.
    fn find(
        &self,
        message: &MessageType,
        encoded: &[u8],
        below: u32,
        depth: usize,
    ) -> Result<(), Unknown> {
        if depth >= MAX_DEPTH {
            return Ok(());
        }
        for Part { number, wire_type, mut value, .. } in parts(encoded) {
            let unknown = |value| Err(Unknown { message: message.name.clone(), number, value });
            match message.field(number).map(|field| &field.kind) {
                None if number < below => return unknown(None),
                Some(Kind::Enum(known)) => {
                    // A repeated enum is a run of varints.
                    while !value.is_empty()
                        && let Ok(given) = decode_varint(&mut value)
                    {
                        if !known.contains(&(given as i32)) {
                            return unknown(Some(given as i32));
                        }
                    }
                }
                Some(Kind::Message(inner)) if wire_type == WireType::LengthDelimited => {
                    self.find(&self.messages[*inner], value, below, depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn known_part(
        &self,
        message: &MessageType,
        encoded: &[u8],
    ) -> Result<Option<Vec<u8>>, Unknown> {
        if self.find(message, encoded, u32::MAX, 0).is_ok() {
            return Ok(None);
        }
        if message.name == "Resource" {
            self.find(message, encoded, FIRST_ADVISORY, 0)?;
        }
        let mut kept = Vec::new();
        for Part { number, wire_type, value, whole } in parts(encoded) {
            let Some(field) = message.field(number) else { continue };
            if let Kind::Message(inner) = field.kind
                && wire_type == WireType::LengthDelimited
                && let Some(pruned) = self.known_part(&self.messages[inner], value)?
            {
                encode_key(number, wire_type, &mut kept);
                encode_varint(pruned.len() as u64, &mut kept);
                kept.extend(pruned);
            } else {
                kept.extend_from_slice(whole);
            }
        }
        Ok(Some(kept))
    }
}

impl MessageType {
    fn field(&self, number: u32) -> Option<&Field> {
        self.fields.iter().find(|field| field.number == number)
    }
}

impl<'a> Declared<'a> {
    fn add(&mut self, scope: &str, messages: &'a [DescriptorProto], enums: &[EnumDescriptorProto]) {
        for declared in enums {
            let numbers = declared.value.iter().map(|value| value.number()).collect();
            self.enums.insert(format!("{scope}{}", declared.name()), numbers);
        }
        for message in messages {
            let name = format!("{scope}{}", message.name());
            self.add(&format!("{name}."), &message.nested_type, &message.enum_type);
            self.messages.push((name, message));
        }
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
        match CURRENT.message(message).and_then(|it| it.field(*number)) {
            Some(field) => write!(f, "`{message}.{}`", field.name),
            None => write!(f, "field {number} of `{message}`"),
        }
    }
}
