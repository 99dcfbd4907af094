//! A tree as YAML text.

use std::sync::LazyLock;

use regex::Regex;
use saphyr::{Scalar, ScalarStyle, Yaml, YamlEmitter};

use super::{Data, Node};
use crate::output::is_deceptive;

/// A key in a block may take 1,024 characters, and an escape takes up to ten.
const LONGEST_KEY: usize = 100;

/// What YAML 1.2 reads as a string and YAML 1.1 does not. PyYAML and Helm still follow 1.1.
static OTHER_IN_YAML_1_1: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi)^( \d{4}-\d\d?-\d\d? ([t\s].*)?
                          | [-+]? ( \.?\d[\d_:.]* (e[-+]?\d+)? | 0b[01_]+ | 0x[\da-f_]+ )
                          | y | n | yes | no | on | off | = | << )$";
    Regex::new(pattern).expect("a valid pattern")
});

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
            Data::Map(entries) if entries.iter().any(|entry| entry.key.len() > LONGEST_KEY) => {
                Yaml::Representation(self.flow().into(), ScalarStyle::Plain, None)
            }
            Data::Map(entries) => Yaml::Mapping(
                entries.iter().map(|entry| (string(&entry.key), entry.value.yaml())).collect(),
            ),
        }
    }

    /// On one line, in brackets.
    fn flow(&self) -> String {
        match &self.data {
            Data::Null => "null".into(),
            Data::Plain(text) => text.clone(),
            Data::Text(text) => quoted(text),
            Data::List(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(Self::flow)).join(", "))
            }
            Data::Map(entries) => {
                let pairs =
                    entries.iter().map(|e| format!("{}: {}", quoted(&e.key), e.value.flow()));
                format!("{{{}}}", Vec::from_iter(pairs).join(", "))
            }
        }
    }
}

fn string(text: &str) -> Yaml<'_> {
    if text.contains(is_deceptive) || OTHER_IN_YAML_1_1.is_match(text) {
        Yaml::Representation(quoted(text).into(), ScalarStyle::Plain, None)
    } else {
        Yaml::Value(Scalar::String(text.into()))
    }
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_deceptive(c) => format!("\\U{:08x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

#[test]
fn what_yaml_1_1_reads_as_something_else_is_quoted() {
    let printed = |text: &str| Node::from(Data::Text(text.into())).to_yaml();
    for text in ["2024-01-01", "2024-1-1 10:00:00", "12:30", "1_000", "0b11", "N", "="] {
        assert_eq!(printed(text), format!("---\n\"{text}\"\n"));
    }
    assert_eq!(printed("gpt-4o-2024-08-06"), "---\ngpt-4o-2024-08-06\n");
}
