//! A JSON Schema of resource files, with the comments of the protos, for editors.

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use reins_contract::COMMENTED_DESCRIPTORS;
use serde_json::{Map, Value, json};

use super::{DURATION, TIMESTAMP, holds_json, resource, word_of};

pub fn resources() -> Value {
    let (mut kinds, mut cases) = (Vec::new(), Vec::new());
    for (_, spec) in resource::kinds() {
        let mut schema = message(&spec);
        schema["properties"]["kind"] = json!({"const": spec.name()});
        schema["properties"]["name"] = json!({"type": "string"});
        // With `oneOf`, an editor would report the errors of every kind at once.
        let is_kind = json!({"properties": {"kind": {"const": spec.name()}}, "required": ["kind"]});
        cases.push(json!({"if": is_kind, "then": schema}));
        kinds.push(spec.name().to_owned());
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Reins resource",
        "type": "object",
        "required": ["kind", "name"],
        "properties": {"kind": {"enum": kinds}},
        "allOf": cases,
    })
}

fn message(descriptor: &MessageDescriptor) -> Value {
    let property = |field: FieldDescriptor| {
        let mut schema = match field.kind() {
            Kind::Message(pair) if field.is_map() => {
                json!({"type": "object", "additionalProperties": value(&pair.map_entry_value_field())})
            }
            _ if field.is_list() => json!({"type": "array", "items": value(&field)}),
            _ => value(&field),
        };
        schema["description"] = comment(&field.parent_file(), field.path()).into();
        (field.name().to_owned(), schema)
    };
    json!({
        "description": comment(&descriptor.parent_file(), descriptor.path()),
        "type": "object",
        "properties": descriptor.fields().map(property).collect::<Map<_, _>>(),
        "additionalProperties": false,
    })
}

fn value(field: &FieldDescriptor) -> Value {
    match field.kind() {
        Kind::String if holds_json(field) => json!({}),
        Kind::String | Kind::Bytes => json!({"type": "string"}),
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Double | Kind::Float => json!({"type": "number"}),
        Kind::Enum(values) => {
            let named = values.values().filter(|value| value.number() != 0);
            json!({"enum": named.map(|value| word_of(&value)).collect::<Vec<_>>()})
        }
        Kind::Message(nested) => match nested.full_name() {
            DURATION => json!({"type": "string", "pattern": "^([0-9.]+ *[a-z]+ *)+$"}),
            TIMESTAMP => json!({"type": "string", "format": "date-time"}),
            _ => message(&nested),
        },
        _ => json!({"type": "integer"}),
    }
}

/// The comment above an item of a `.proto` file, on one line.
pub(super) fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let file = COMMENTED_DESCRIPTORS.get_file_by_name(file.name()).expect("both have every file");
    let locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|i| &i.location);
    let words = locations
        .filter(|at| at.path == path)
        .flat_map(|at| at.leading_comments().split_whitespace());
    words.collect::<Vec<_>>().join(" ")
}
