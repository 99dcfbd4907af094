//! The `WWW-Authenticate` header with which a tool's server asks for OAuth.

use reins_tool_registry::challenge_parameter;

use crate::{Target, words};

pub const TARGET: Target = Target { name: "challenge", run, seeds, words: || words(WORDS) };

/// A name is found in either case, and never inside another parameter's quoted value.
fn run(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    assert_eq!(challenge_parameter(text, "scope"), challenge_parameter(text, "SCOPE"));

    // A header has no line breaks.
    let quoted = text.replace('\n', " ").replace('\\', r"\\").replace('"', r#"\""#);
    let header = format!(r#"Bearer error_description="{quoted}", scope="orders:read""#);
    assert_eq!(challenge_parameter(&header, "scope"), Some("orders:read"));
    assert_eq!(challenge_parameter(&header, "resource_metadata"), None);
}

fn seeds() -> Vec<Vec<u8>> {
    let header = r#"Basic realm="a \"b\"", Bearer error=insufficient_scope, scope = "a b", resource_metadata="https://shop.example/m""#;
    vec![header.into()]
}

const WORDS: &str = r#"Bearer ¦scope=¦resource_metadata=¦error=¦\"¦, "#;
