//! JSON without copies: values that borrow from a chunk, and a body written field by field.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// A string for which absent, null and empty mean the same, as they do across servers.
#[derive(Default)]
pub(crate) struct Text<'a>(Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextVisitor;

        impl<'de> Visitor<'de> for TextVisitor {
            type Value = Text<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or null")
            }

            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Text<'de>, E> {
                Ok(Text(Cow::Borrowed(text)))
            }

            fn visit_str<E>(self, text: &str) -> Result<Text<'de>, E> {
                Ok(Text(Cow::Owned(text.to_owned())))
            }

            fn visit_unit<E>(self) -> Result<Text<'de>, E> {
                Ok(Text::default())
            }
        }

        deserializer.deserialize_any(TextVisitor)
    }
}

/// A count of tokens. Whatever number a server sends, sums of counts cannot overflow.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Count(Option<f64>);

impl Count {
    pub fn get(self) -> i64 {
        i64::from(self.0.unwrap_or_default() as u32)
    }

    /// Takes a newer count, unless that is absent or zero.
    pub fn update(&mut self, newer: Count) {
        if newer.get() > 0 {
            *self = newer;
        }
    }
}

/// Parses a field that was left raw until its event's type was known.
pub(crate) fn parse<'a, T: Deserialize<'a> + Default>(
    raw: Option<&'a RawValue>,
) -> serde_json::Result<T> {
    raw.map_or_else(|| Ok(T::default()), |raw| serde_json::from_str(raw.get()))
}

/// The text as raw JSON, if it is an object.
pub(crate) fn object(text: &str) -> Option<&RawValue> {
    serde_json::from_str::<&RawValue>(text).ok().filter(|raw| raw.get().starts_with('{'))
}

/// Serialises JSON as a string that holds it.
pub(crate) fn as_string<S: Serializer>(json: &RawValue, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(json.get())
}

/// The body of a request, in which the Model's own fields take precedence.
pub(crate) struct Body<'a> {
    bytes: Vec<u8>,
    overrides: &'a Map<String, Value>,
}

impl<'a> Body<'a> {
    pub fn new(overrides: &'a Map<String, Value>, capacity: usize) -> Body<'a> {
        Body { bytes: Vec::with_capacity(capacity), overrides }
    }

    pub fn field(&mut self, name: &str, value: impl Serialize) -> serde_json::Result<()> {
        if self.overrides.contains_key(name) { Ok(()) } else { self.write(name, value) }
    }

    pub fn optional(
        &mut self,
        name: &str,
        value: Option<impl Serialize>,
    ) -> serde_json::Result<()> {
        value.map_or(Ok(()), |value| self.field(name, value))
    }

    pub fn finish(mut self) -> serde_json::Result<Vec<u8>> {
        for (name, value) in self.overrides.iter().filter(|(_, value)| !value.is_null()) {
            self.write(name, value)?;
        }
        self.bytes.push(b'}');
        Ok(self.bytes)
    }

    fn write(&mut self, name: &str, value: impl Serialize) -> serde_json::Result<()> {
        self.bytes.push(if self.bytes.is_empty() { b'{' } else { b',' });
        serde_json::to_writer(&mut self.bytes, name)?;
        self.bytes.push(b':');
        serde_json::to_writer(&mut self.bytes, &value)
    }
}

/// An array that is serialised straight from an iterator.
pub(crate) struct Array<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Array<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}
