//! What search reads of a tool.

use serde_json::Value;

use crate::terms::spaced;

/// A tool's definition as text.
pub struct ToolText {
    /// For the [`Lexicon`](crate::Lexicon): the name, the description and the parameters.
    pub words: String,
    /// For the [`Embedder`](crate::Embedder): the name and the description, which parameters
    /// would drown.
    pub meaning: String,
}

impl ToolText {
    /// `parameters` is a JSON Schema.
    pub fn new(name: &str, description: &str, parameters: &Value) -> Self {
        let meaning = format!("{}: {description}", spaced(name));
        let mut words = meaning.clone();
        describe(parameters, &mut words);
        Self { words, meaning }
    }
}

/// Appends a schema's property names, descriptions and allowed values.
fn describe(schema: &Value, words: &mut String) {
    let allowed = schema["enum"].as_array().into_iter().flatten();
    for text in allowed.chain([&schema["description"]]).filter_map(Value::as_str) {
        words.extend([" ", text]);
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        words.extend([" ", name]);
        describe(property, words);
    }
    if let Some(items) = schema.get("items") {
        describe(items, words);
    }
}
