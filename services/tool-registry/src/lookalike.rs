//! Arguments whose key is another spelling of one that a schema or a rule checks.
//!
//! Many servers ignore the case of a key, and some its `_` and `-` too. They would act on
//! `{"amount": 10, "Amount": 5000}` as 5,000, after the schema and the rules had judged 10.

use std::collections::HashMap;

use serde_json::Value;

/// What is left of a key once the differences that servers ignore are taken away. The two changes
/// of case also fold `ſ` and the Kelvin sign, as Go's `encoding/json` does.
pub fn fold(key: &str) -> String {
    key.replace(['_', '-'], "").to_uppercase().to_lowercase()
}

/// Refuses a key that is not itself known, and looks like one that is. A key is known where
/// `schema` declares it, and everywhere if it is among the `named` ones.
pub fn check(arguments: &Value, schema: &Value, named: &[&str]) -> Result<(), String> {
    let named = Known::new(named.iter().copied());
    Checker { root: schema, named }.check(vec![arguments], vec![schema])
}

struct Checker<'a> {
    root: &'a Value,
    named: Known<'a>,
}

/// Keys by their folded form.
struct Known<'a>(HashMap<String, Vec<&'a str>>);

impl<'a> Known<'a> {
    fn new(keys: impl Iterator<Item = &'a str>) -> Self {
        let mut known = HashMap::<_, Vec<_>>::new();
        keys.for_each(|key| known.entry(fold(key)).or_default().push(key));
        Self(known)
    }

    fn like(&self, folded: &str) -> &[&'a str] {
        self.0.get(folded).map_or(&[], Vec::as_slice)
    }
}

impl<'a> Checker<'a> {
    /// Checks values that share their schemas. A list shares those of its items, so that the work
    /// on the schemas is done once, however many items there are.
    fn check(&self, mut pending: Vec<&Value>, schemas: Vec<&'a Value>) -> Result<(), String> {
        let schemas = self.with_parts(schemas);
        let properties = || schemas.iter().filter_map(|schema| schema["properties"].as_object());
        let required = schemas.iter().filter_map(|schema| schema["required"].as_array()).flatten();
        let keys = properties().flatten().map(|(key, _)| key.as_str());
        let declared = Known::new(keys.chain(required.filter_map(Value::as_str)));
        let mut members = HashMap::<&str, Vec<&Value>>::new();
        while let Some(value) = pending.pop() {
            pending.extend(value.as_array().into_iter().flatten());
            for (key, member) in value.as_object().into_iter().flatten() {
                members.entry(key).or_default().push(member);
            }
        }
        for (key, mut values) in members {
            let folded = fold(key);
            let alike = [declared.like(&folded), self.named.like(&folded)].concat();
            if !alike.is_empty() && !alike.contains(&key) {
                return Err(format!("the key `{key:.80}` must be spelled `{:.80}`", alike[0]));
            }
            values.retain(|value| value.is_object() || value.is_array());
            if !values.is_empty() {
                let inner = schemas.iter().flat_map(|schema| member_schemas(schema, key));
                self.check(values, inner.collect())?;
            }
        }
        Ok(())
    }

    /// The schemas, with all that they refer to, are made of, or say of a list's items.
    fn with_parts(&self, mut pending: Vec<&'a Value>) -> Vec<&'a Value> {
        const PARTS: [&str; 9] =
            ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems"];
        let mut found = HashMap::new();
        while let Some(schema) = pending.pop() {
            if found.insert(std::ptr::from_ref(schema), schema).is_none() {
                let pointer = schema["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
                pending.extend(pointer.and_then(|pointer| self.root.pointer(pointer)));
                pending.extend(PARTS.iter().filter_map(|keyword| schema.get(keyword)));
                pending.extend(schema.as_array().into_iter().flatten());
            }
        }
        found.into_values().collect()
    }
}

/// The parts of an object's schema that may apply to its member `key`.
fn member_schemas<'a>(schema: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    let own = schema["properties"].get(key).or(schema.get("additionalProperties"));
    let by_pattern = schema["patternProperties"].as_object().into_iter().flat_map(|it| it.values());
    own.into_iter().chain(by_pattern)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_the_schema_forbids_cannot_be_spelled_otherwise() {
        let schema = json!({"not": {"required": ["force"]}});
        assert!(check(&json!({"Force": true}), &schema, &[]).is_err());
    }

    fn schema() -> Value {
        json!({
            "properties": {
                "amount": {}, "order_id": {}, "name": {}, "tags": {"type": "object"},
                "lines": {"items": {"anyOf": [{"$ref": "#/$defs/line"}]}},
            },
            "$defs": {"line": {"properties": {"sku": {}, "parts": {"$ref": "#/properties/lines"}}}},
        })
    }

    #[test]
    fn another_spelling_of_a_declared_key_is_refused_with_or_without_the_right_one() {
        for (arguments, right) in [
            (json!({"amount": 10, "Amount": 5000}), "amount"),
            (json!({"AMOUNT": 5000}), "amount"),
            (json!({"order_id": 1, "orderId": 2}), "order_id"),
            (json!({"lines": [{"sku": 1}, {"parts": [{"ſ\u{212a}u": 2}]}]}), "sku"),
        ] {
            let problem = check(&arguments, &schema(), &[]).unwrap_err();
            assert!(problem.ends_with(&format!("must be spelled `{right}`")), "{problem}");
        }
    }

    #[test]
    fn a_key_that_only_a_rule_names_is_guarded_at_any_depth() {
        let arguments = json!({"payment": {"limit": 1, "Limit": 9}});
        assert!(check(&arguments, &json!({}), &["payment", "limit"]).is_err());
    }

    #[test]
    fn keys_that_nothing_checks_may_be_spelled_in_any_way() {
        let arguments = json!({"name": "a", "tags": {"Name": "b", "NAME": "c"}, "Other": 1});
        assert_eq!(check(&arguments, &schema(), &["amount"]), Ok(()));
        let both = json!({"properties": {"n": {}, "N": {}}});
        assert_eq!(check(&json!({"n": 1, "N": 2}), &both, &["n"]), Ok(()));
    }
}
