//! A tree as a protobuf message, with every problem found in one pass.

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value};

use super::{DURATION, Data, Node, Problem, TIMESTAMP, descriptor_of, holds_json, scalar, unknown};

/// Reads a node as the message `M`.
pub fn decode<M: prost::Name + Default>(node: &Node) -> Result<M, Vec<Problem>> {
    let mut decoder = Decoder::default();
    let message = decoder.message(&descriptor_of::<M>(), node, "", &[]);
    decoder.finish(&message)
}

#[derive(Default)]
pub(super) struct Decoder {
    problems: Vec<Problem>,
}

impl Decoder {
    pub fn finish<M: prost::Message + Default>(
        mut self,
        message: &DynamicMessage,
    ) -> Result<M, Vec<Problem>> {
        self.problems.sort_by_key(|problem| problem.line);
        if !self.problems.is_empty() {
            return Err(self.problems);
        }
        message.transcode_to().map_err(|error| vec![Problem::new(1, error.to_string())])
    }

    pub fn complain(&mut self, line: usize, path: &str, message: String) {
        let message = if path.is_empty() { message } else { format!("{path}: {message}") };
        self.problems.push(Problem::new(line, message));
    }

    /// `envelope` lists keys that are valid here though the message has no field for them.
    pub fn message(
        &mut self,
        descriptor: &MessageDescriptor,
        node: &Node,
        path: &str,
        envelope: &[&str],
    ) -> DynamicMessage {
        let mut message = DynamicMessage::new(descriptor.clone());
        let Data::Map(entries) = &node.data else {
            self.complain(
                node.line,
                path,
                format!("expected a mapping, found {}", node.describe()),
            );
            return message;
        };
        for entry in entries.iter().filter(|entry| !envelope.contains(&entry.key.as_str())) {
            let Some(field) = descriptor.get_field_by_name(&entry.key) else {
                let mut valid: Vec<_> = descriptor.fields().map(|f| f.name().to_owned()).collect();
                valid.extend(envelope.iter().map(|key| key.to_string()));
                self.complain(entry.line, path, unknown("key", &entry.key, &valid));
                continue;
            };
            if entry.value.data == Data::Null {
                continue;
            }
            let path = [path, &entry.key].join(if path.is_empty() { "" } else { "." });
            let rival = (field.containing_oneof())
                .and_then(|oneof| oneof.fields().find(|other| message.has_field(other)));
            if let Some(rival) = rival {
                self.complain(entry.line, &path, format!("set either this or `{}`", rival.name()));
            } else if let Some(value) = self.field(&field, &entry.value, &path) {
                message.set_field(&field, value);
            }
        }
        message
    }

    fn field(&mut self, field: &FieldDescriptor, node: &Node, path: &str) -> Option<Value> {
        match (&node.data, field.kind()) {
            (Data::List(items), _) if field.is_list() => {
                let item = |(at, item)| self.value(field, item, &format!("{path}[{at}]"));
                Some(Value::List(items.iter().enumerate().filter_map(item).collect()))
            }
            (Data::Map(entries), Kind::Message(pair)) if field.is_map() => {
                let values = pair.map_entry_value_field();
                let pairs = entries.iter().filter_map(|entry| {
                    let path = format!("{path}.{}", crate::output::line(&entry.key, 60));
                    let value = self.value(&values, &entry.value, &path);
                    Some((MapKey::String(entry.key.clone()), value?))
                });
                Some(Value::Map(pairs.collect()))
            }
            _ if field.is_list() || field.is_map() => {
                let shape = if field.is_list() { "a list such as [a, b]" } else { "a mapping" };
                self.complain(
                    node.line,
                    path,
                    format!("expected {shape}, found {}", node.describe()),
                );
                None
            }
            _ => self.value(field, node, path),
        }
    }

    fn value(&mut self, field: &FieldDescriptor, node: &Node, path: &str) -> Option<Value> {
        match field.kind() {
            Kind::String if holds_json(field) => Some(Value::String(json(node))),
            Kind::Message(nested) if ![DURATION, TIMESTAMP].contains(&nested.full_name()) => {
                Some(Value::Message(self.message(&nested, node, path, &[])))
            }
            kind => (scalar::parse(&kind, node))
                .map_err(|problem| self.complain(node.line, path, problem))
                .ok(),
        }
    }
}

/// A schema that was pasted in as a string of JSON means that JSON, not a string.
fn json(node: &Node) -> String {
    let is_object = |text: &&str| serde_json::from_str::<serde_json::Map<_, _>>(text).is_ok();
    let pasted = node.as_str().filter(is_object).and_then(|text| Node::parse(text).ok()?.pop());
    pasted.as_ref().unwrap_or(node).to_json()
}
