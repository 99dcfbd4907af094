//! A tree as JSON text.

use saphyr::Scalar;

use super::{Data, Node};

impl Node {
    /// The node as JSON text, with its keys in order and its numbers as they were written.
    pub fn to_json(&self) -> String {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        match &self.data {
            Data::Null => "null".into(),
            Data::Text(text) => quote(text),
            Data::Plain(text) if text.parse::<serde_json::Number>().is_ok() => text.clone(),
            Data::Plain(text) => match Scalar::parse_from_cow(text.into()) {
                Scalar::Boolean(value) => value.to_string(),
                // `007` is more likely an id than the number 7.
                Scalar::Integer(value) if !text.starts_with('0') => value.to_string(),
                Scalar::FloatingPoint(value) if value.is_finite() => value.to_string(),
                _ => quote(text),
            },
            Data::List(items) => {
                format!("[{}]", items.iter().map(Self::to_json).collect::<Vec<_>>().join(","))
            }
            Data::Map(entries) => {
                let members =
                    entries.iter().map(|e| format!("{}:{}", quote(&e.key), e.value.to_json()));
                format!("{{{}}}", members.collect::<Vec<_>>().join(","))
            }
        }
    }
}
