//! Matching an answer against a reference, in English and Chinese.

use std::collections::HashMap;

use regex::{Regex, RegexBuilder};
use reins_proto::v1::AnswerMatch;
use unicode_normalization::UnicodeNormalization;

use super::{Finding, Verdict, judge};
use crate::text::quote;

const MAX_PATTERN_BYTES: usize = 1 << 20;
/// Marks that carry no meaning of their own, after NFKC has narrowed the full-width ones.
const PUNCTUATION: &str = ".,;:!?'\"`()[]{}*_#-/\\|~。、「」『』【】《》〈〉“”‘’—–·";

pub enum Reference {
    Exact(String),
    Contains(String),
    Pattern(Regex),
    F1 { text: String, min: f64 },
    Judged(String),
}

impl Reference {
    pub fn compile(text: &str, mode: AnswerMatch, min_f1: f64) -> Result<Self, String> {
        Ok(match mode {
            AnswerMatch::Exact => Self::Exact(text.into()),
            AnswerMatch::Contains | AnswerMatch::Unspecified => Self::Contains(text.into()),
            AnswerMatch::F1 => Self::F1 { text: text.into(), min: min_f1 },
            AnswerMatch::Judge => Self::Judged(text.into()),
            AnswerMatch::Pattern => {
                let pattern = RegexBuilder::new(text).size_limit(MAX_PATTERN_BYTES).build();
                Self::Pattern(pattern.map_err(|error| format!("not a valid pattern: {error}"))?)
            }
        })
    }

    pub fn check(&self, answer: &str) -> Verdict {
        let unless = |holds, verb, text| {
            Finding::unless(holds, || format!("{} does not {verb} {}", quote(answer), quote(text)))
        };
        Verdict::Found(match self {
            Self::Exact(text) => unless(answer.trim() == text.trim(), "equal", text.as_str()),
            Self::Contains(text) => unless(contains(answer, text), "contain", text),
            Self::Pattern(pattern) => unless(pattern.is_match(answer), "match", pattern.as_str()),
            Self::F1 { text, min } => {
                let value = f1(answer, text);
                let reason =
                    format!("token F1 of {} and {} is {value:.2}", quote(answer), quote(text));
                Finding { passed: value >= *min, value, reason }
            }
            Self::Judged(text) => return Verdict::Ask(judge::same_answer(text)),
        })
    }
}

/// Whole tokens only, so that "4" is not found in "42", nor "can" in "can't".
fn contains(answer: &str, reference: &str) -> bool {
    let spaced = |text| format!(" {} ", tokens(text).join(" "));
    match spaced(reference) {
        wanted if wanted.trim().is_empty() => answer.contains(reference.trim()),
        wanted => spaced(answer).contains(&wanted),
    }
}

fn f1(answer: &str, reference: &str) -> f64 {
    let (given, wanted) = (tokens(answer), tokens(reference));
    if given.is_empty() || wanted.is_empty() {
        return f64::from(answer.trim() == reference.trim());
    }
    let mut unused = HashMap::<&str, usize>::new();
    for token in &wanted {
        *unused.entry(token).or_default() += 1;
    }
    let mut shared = 0;
    for token in &given {
        if let Some(count @ 1..) = unused.get_mut(token.as_str()) {
            *count -= 1;
            shared += 1;
        }
    }
    f64::from(2 * shared) / (given.len() + wanted.len()) as f64
}

/// Lower-case words and numbers, single Chinese, Japanese and Korean characters, and single symbols.
fn tokens(text: &str) -> Vec<String> {
    let chars: Vec<char> =
        reins_text::with_spaces(text).nfkc().flat_map(char::to_lowercase).collect();
    let mut tokens = vec![String::new()];
    for (index, &char) in chars.iter().enumerate() {
        let before = index.checked_sub(1).map_or(' ', |index| chars[index]);
        let after = chars.get(index + 1).copied().unwrap_or(' ');
        let kept = match char {
            '.' if before.is_ascii_digit() && after.is_ascii_digit() => Some(char),
            '-' if !in_word(before) && after.is_ascii_digit() => Some(char),
            '\'' | '’' if in_word(before) && in_word(after) => Some('\''),
            ',' if before.is_ascii_digit() && starts_thousands(&chars[index + 1..]) => continue,
            _ => Some(char).filter(|&char| in_word(char)),
        };
        match (kept, tokens.last_mut()) {
            (Some(char), Some(word)) => word.push(char),
            _ if char.is_whitespace() || PUNCTUATION.contains(char) => tokens.push(String::new()),
            _ => tokens.extend([char.to_string(), String::new()]),
        }
    }
    tokens.retain(|token| !token.is_empty());
    tokens
}

/// Whether `char` is part of a longer word, and not a token by itself.
fn in_word(char: char) -> bool {
    reins_text::is_in_word(char) && !reins_text::is_cjk(char)
}

fn starts_thousands(rest: &[char]) -> bool {
    rest.iter().take(4).take_while(|char| char.is_ascii_digit()).count() == 3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containment_ignores_case_width_and_punctuation() {
        for (answer, reference) in [
            ("好的，您的订单已发货。", "您的订单已发货"),
            ("It has **Shipped**!", "has shipped"),
            ("订单＃１２３４５已发货", "订单 12345"),
            ("That is 1,200.50 in all", "1200.50"),
            ("I can’t", "can't"),
            ("really?!", "?!"),
        ] {
            assert!(contains(answer, reference), "{answer}");
        }
    }

    #[test]
    fn containment_does_not_find_part_of_a_word_or_a_number() {
        for (answer, reference) in [
            ("42", "4"),
            ("4.5", "4"),
            ("-4", "4"),
            ("4,000", "4"),
            ("I can't", "I can"),
            ("written in C", "C++"),
            ("您的订单未发货", "您的订单已发货"),
            ("", "?"),
        ] {
            assert!(!contains(answer, reference), "{answer}");
        }
    }

    #[test]
    fn f1_counts_chinese_characters_and_english_words() {
        assert_eq!(f1("订单已经发货", "您的订单已发货"), 10.0 / 13.0);
        assert_eq!(f1("the the the order", "The order shipped."), 4.0 / 7.0);
        assert_eq!(f1("用 Rust 写", "用rust写"), 1.0);
        assert_eq!(f1("", "已发货"), 0.0);
    }
}
