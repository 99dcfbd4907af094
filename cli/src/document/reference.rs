//! The reference of resource keys, spelled as in a file and explained by the protos' comments.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::schema::comment;
use super::{DURATION, holds_json, resource, word_of};
use crate::reference::table;

/// An index of the kinds, and a section for each.
pub(crate) fn kinds() -> String {
    let (mut index, mut sections, mut shown) = (Vec::new(), String::new(), Vec::new());
    for (_, kind) in resource::kinds() {
        index.push(link(&kind));
        sections += &section("##", &kind, &mut shown);
    }
    format!("\nThe kinds are {}.\n{sections}", index.join(", "))
}

/// The keys of a message, followed by those of each nested message that is not yet `shown`.
fn section(level: &str, message: &MessageDescriptor, shown: &mut Vec<MessageDescriptor>) -> String {
    let row =
        |field: FieldDescriptor| [format!("`{}`", field.name()), type_of(&field), meaning(&field)];
    let rows: Vec<_> = message.fields().map(row).collect();
    let about = comment(&message.parent_file(), message.path());
    let mut text = format!("\n{level} {}\n\n{about}\n", message.name());
    text += &table(["Key", "Type", "Meaning"], &rows);
    for field in message.fields() {
        if let Kind::Message(nested) = value_of(&field).kind()
            && nested.full_name() != DURATION
            && !shown.contains(&nested)
        {
            shown.push(nested.clone());
            text += &section("###", &nested, shown);
        }
    }
    text
}

fn type_of(field: &FieldDescriptor) -> String {
    let value = match value_of(field).kind() {
        Kind::String if holds_json(field) => "JSON".to_owned(),
        Kind::String | Kind::Bytes => "text".to_owned(),
        Kind::Bool => "boolean".to_owned(),
        Kind::Double | Kind::Float => "number".to_owned(),
        Kind::Enum(_) => "choice".to_owned(),
        Kind::Message(nested) if nested.full_name() == DURATION => "duration".to_owned(),
        Kind::Message(nested) => link(&nested),
        _ => "integer".to_owned(),
    };
    if field.is_map() {
        format!("map of {value}")
    } else if field.is_list() {
        format!("list of {value}")
    } else {
        value
    }
}

/// The field's comment and, for an enum, a line for each choice.
fn meaning(field: &FieldDescriptor) -> String {
    let mut text = comment(&field.parent_file(), field.path());
    if let Kind::Enum(choices) = field.kind() {
        for choice in choices.values().filter(|choice| choice.number() != 0) {
            let about = comment(&choice.parent_file(), choice.path());
            text += &format!("<br>`{}`: {about}", word_of(&choice));
        }
    }
    text
}

/// The field that describes a map's values, or else the field itself.
fn value_of(field: &FieldDescriptor) -> FieldDescriptor {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => entry.map_entry_value_field(),
        _ => field.clone(),
    }
}

fn link(message: &MessageDescriptor) -> String {
    format!("[{}](#{})", message.name(), message.name().to_lowercase())
}
