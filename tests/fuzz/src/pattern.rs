//! A policy's pattern, on the first line of an input, and a text to apply it to.

use regex::Regex;
use reins_proto::v1::{FilterAction, Policy};

use crate::{Target, filter, words};

pub const TARGET: Target = Target { name: "pattern", run, seeds, words: || words(WORDS) };

/// How far past a match a pattern looks for a longer one.
const LOOKAHEAD: usize = 256;

fn run(input: &[u8]) {
    if let Some((pattern, text)) = String::from_utf8_lossy(input).split_once('\n') {
        let _ = check(pattern, text);
    }
}

/// A pattern is refused by its field, or it filters as any rule does. Where nothing is folded, it
/// matches what the `regex` crate would. Returns what may pass, or why the pattern is refused.
pub fn check(pattern: &str, text: &str) -> Result<String, String> {
    let rules = vec![filter::rule("p", pattern, FilterAction::Redact)];
    let built_in = ["credentials", "card_number", "email", "phone", "resident_id", "injection"];
    let policy = Policy { rules, disable: built_in.map(String::from).into(), agents: Vec::new() };
    let compiled = filter::compile(policy).map_err(|invalid| {
        assert!(pattern.is_empty() || invalid.field == "rules[0].pattern", "{invalid}");
        invalid.problem
    })?;
    let passed = filter::check(&compiled, text);
    if pattern.is_ascii() && text.is_ascii() && !text.contains('\\') && text.len() < LOOKAHEAD {
        let regex = Regex::new(pattern).expect("it has the syntax of `regex`");
        assert_eq!(passed, regex.replace_all(text, "[REDACTED:p]"), "`regex` disagrees");
    }
    Ok(passed)
}

fn seeds() -> Vec<Vec<u8>> {
    let inputs = [
        "\\bT-[0-9]+(-[a-z]+)?\\b\nT-1-a T-22 xT-3",
        "(?m)^a.*$|b$\nab\nb\nab",
        "a.*z|b|ab+?\na b abb z ab",
        "(?i)机密：[^，]{1,3}\n见机密:P７号，\\u673a密：a",
        "(?x) a \\x20 b # c\na b a  b",
    ];
    inputs.map(Vec::from).into()
}

const WORDS: &str = r"
    \b¦\B¦\A¦\z¦\d¦\s¦\w¦\W¦\n¦\\¦\<¦^¦$¦.¦*¦+¦?¦|¦{2}¦{1,3}¦[^a]¦[a-z]¦()¦(?:a|b)¦⏎
    (?m)¦(?s)¦(?i)¦(?x)¦(?U)¦(?mR)¦(?-u)¦(?-u:\B)¦(?-u:\b{end})¦\u0061¦ａ¦（¦＼¦é¦张
";
