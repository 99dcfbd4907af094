//! Finds the schemas within a schema. A property may be named like a keyword, so position decides.

use serde_json::{Map, Value};

/// These hold a schema under each name.
#[rustfmt::skip]
pub(crate) const BY_NAME: [&str; 6] = [
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties",
];
/// These hold a schema, or a list of them.
#[rustfmt::skip]
const DIRECT: [&str; 15] = [
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "else", "if", "items",
    "not", "oneOf", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties",
];

/// The schemas one level below the one that has these keywords.
pub fn subschemas(keywords: &mut Map<String, Value>) -> impl Iterator<Item = &mut Value> {
    keywords.iter_mut().flat_map(|(keyword, value)| {
        match (BY_NAME.contains(&&**keyword), DIRECT.contains(&&**keyword), value) {
            (true, _, Value::Object(all)) => all.values_mut().collect(),
            (_, true, Value::Array(all)) => all.iter_mut().collect(),
            (_, true, one) => vec![one],
            _ => Vec::new(),
        }
    })
}
