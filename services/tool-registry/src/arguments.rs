//! Reads the arguments that a model wrote.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

const MAX_BYTES: usize = 1 << 20;

/// The text that a tool is sent: the model's own, so that numbers stay exact. Some models write
/// nothing for a tool without parameters.
pub fn text(written: &str) -> &str {
    if written.trim().is_empty() { "{}" } else { written }
}

pub fn parse(written: &str) -> Result<Value, String> {
    if written.len() > MAX_BYTES {
        return Err(format!("they are longer than {} MiB", MAX_BYTES >> 20));
    }
    let invalid = |error| format!("they are not valid JSON: {error}");
    serde_json::from_str::<Unambiguous>(text(written)).map_err(invalid)?;
    let arguments: Value = serde_json::from_str(text(written)).map_err(invalid)?;
    if arguments.is_object() { Ok(arguments) } else { Err("they must be a JSON object".into()) }
}

/// JSON in which no object repeats a key. With a repeat, a rule could judge one value and the
/// tool act on the other.
struct Unambiguous;

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = map.next_entry::<String, _>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format_args!("the key `{key:.80}` appears twice")));
            }
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self) = items.next_element()? {}
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_counts_as_an_empty_object() {
        assert_eq!(parse(" "), Ok(json!({})));
        assert!(parse(r#"{"a": [null, true, -1, 1, 1.5, "张", {"a": {}}]}"#).is_ok());
    }

    #[test]
    fn a_repeated_key_is_refused_at_any_depth_and_in_any_spelling() {
        for text in [r#"{"n": 5000, "n": 1}"#, r#"{"a": [{"n": 5000, "\u006e": 1}]}"#] {
            assert!(parse(text).unwrap_err().contains("`n` appears twice"), "{text}");
        }
    }

    #[test]
    fn anything_but_one_object_is_refused() {
        for text in ["[]", "null", "{", "{} {}", &"[".repeat(100_000), &" ".repeat(MAX_BYTES + 1)] {
            assert!(parse(text).is_err());
        }
    }
}
