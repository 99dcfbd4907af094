//! A tree as YAML text.

use saphyr::{Scalar, ScalarStyle, Yaml, YamlEmitter};

use super::{Data, Node};
use crate::output::is_deceptive;

impl Node {
    /// One document, from its `---` to its last newline. It is safe to print as it is.
    pub fn to_yaml(&self) -> String {
        let mut text = String::new();
        let mut emitter = YamlEmitter::new(&mut text);
        emitter.multiline(true);
        emitter.dump(&self.yaml()).expect("writing to a string cannot fail");
        if text.ends_with('\n') { text } else { text + "\n" }
    }

    fn yaml(&self) -> Yaml<'_> {
        match &self.data {
            Data::Null => Yaml::Representation("null".into(), ScalarStyle::Plain, None),
            Data::Plain(text) => Yaml::Representation(text.into(), ScalarStyle::Plain, None),
            Data::Text(text) => string(text),
            Data::List(items) => Yaml::Sequence(items.iter().map(Self::yaml).collect()),
            Data::Map(entries) => Yaml::Mapping(
                entries.iter().map(|entry| (string(&entry.key), entry.value.yaml())).collect(),
            ),
        }
    }
}

fn string(text: &str) -> Yaml<'_> {
    if !text.contains(is_deceptive) {
        return Yaml::Value(Scalar::String(text.into()));
    }
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_deceptive(c) => format!("\\U{:08x}", u32::from(c)),
        _ => c.to_string(),
    };
    let escaped: String = text.chars().map(escape).collect();
    Yaml::Representation(escaped.into(), ScalarStyle::DoubleQuoted, None)
}
