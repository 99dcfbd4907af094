//! The text of a document, which memory splits into passages.

use reins_memory::split_into_passages;
use reins_proto::v1::DocumentFormat;

use crate::{Target, words};

pub const TARGET: Target = Target { name: "passages", run, seeds, words: || words(WORDS) };

/// A passage with the head of its table.
const MOST_BYTES: usize = 1300;

fn run(input: &[u8]) {
    if let Ok(text) = str::from_utf8(input) {
        check(text);
    }
}

/// No passage is blank or too long, line endings make no difference, and plain text loses no letter.
pub fn check(text: &str) {
    let split = |text: &str, format| split_into_passages(text, format, usize::MAX);
    for format in [DocumentFormat::Markdown, DocumentFormat::Text] {
        let passages = split(text, format);
        for passage in &passages {
            let is_fit = !passage.text.trim().is_empty() && passage.text.len() <= MOST_BYTES;
            assert!(is_fit, "{passage:?}");
        }
        if !text.contains('\r') {
            assert_eq!(split(&text.replace('\n', "\r\n"), format), passages);
        }
    }
    let kept = String::from_iter(split(text, DocumentFormat::Text).into_iter().map(|it| it.text));
    let mut kept = kept.chars();
    for letter in text.chars().filter(|it| it.is_alphanumeric()) {
        assert!(kept.any(|it| it == letter), "a `{letter}` of {text:?} is lost");
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let table = format!("| Part | Price |\n|---|---|\n{}", "| lid | 3 EUR |\n".repeat(80));
    let prose = "It is sent within a week. 七天内发货。".repeat(30);
    let page =
        "---\ntitle: Returns\n---\n<!-- draft -->\n## Time\x0c30 days ![a](data:,b)\n\nFees\n===\n";
    [table, prose, page.into()].map(String::into_bytes).into()
}

const WORDS: &str = "
    ⏎⏎¦⏎# ¦⏎## ¦⏎---⏎¦⏎===⏎¦title: ¦<!--¦-->¦![a](data:¦```¦> ¦- ¦| a | b |⏎¦|---|---|⏎¦{#a}¦&#32;¦. ¦。¦张
";
