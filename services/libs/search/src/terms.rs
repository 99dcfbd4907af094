//! Splits text into the terms that lexical search matches.

use std::hash::{DefaultHasher, Hash, Hasher};

use reins_text::{is_cjk, is_in_word, needs_dictionary, with_spaces};
use rust_stemmers::{Algorithm, Stemmer};
use unicode_normalization::UnicodeNormalization;

/// English words that say nothing about a subject, in order.
#[rustfmt::skip]
const STOP_WORDS: &[&str] = &[
    "a", "able", "about", "after", "again", "all", "also", "am", "an", "and", "any", "anything",
    "are", "as", "at", "be", "because", "been", "before", "being", "both", "but", "by", "can",
    "could", "currently", "d", "did", "do", "does", "doing", "don", "during", "each", "for", "from",
    "give", "had", "has", "have", "having", "he", "hello", "her", "here", "hers", "hey", "hi",
    "him", "his", "how", "i", "if", "in", "into", "is", "it", "its", "just", "kindly", "know",
    "let", "ll", "m", "many", "me", "might", "more", "most", "much", "must", "my", "myself", "need",
    "no", "nor", "not", "of", "on", "or", "other", "our", "ours", "out", "over", "please",
    "possible", "possibly", "provide", "re", "really", "s", "she", "should", "so", "some",
    "something", "specifically", "such", "t", "tell", "than", "thank", "thanks", "that", "the",
    "their", "theirs", "them", "then", "there", "these", "they", "thing", "things", "this", "those",
    "through", "to", "too", "up", "us", "using", "various", "ve", "very", "want", "was", "we",
    "were", "what", "when", "where", "which", "while", "who", "whom", "why", "will", "with",
    "would", "you", "your", "yours",
];

/// Chinese particles, pronouns and question words, which separate words as a space does.
const STOP_CHARACTERS: &str = "的了吗呢吧啊呀哦嗯我你您他她它们是这那很也就什么怎";

/// A term, by its hash: an index then holds no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term {
    pub(crate) hash: u64,
    /// A part of a word, such as one Chinese character, which is weaker evidence than a word or a pair.
    pub(crate) fragment: bool,
}

impl Term {
    fn new(text: impl Hash, fragment: bool) -> Self {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        Self { hash: hasher.finish(), fragment }
    }
}

/// The stems of a text's words, and the characters and adjacent pairs of its Chinese, Japanese
/// and Korean.
pub(crate) fn terms(text: &str) -> Vec<Term> {
    let text = if text.is_ascii() {
        spaced(text)
    } else {
        spaced(&String::from_iter(with_spaces(text).nfkc()))
    };
    let mut terms = Vec::new();
    for word in text.to_lowercase().split_whitespace() {
        if word.starts_with(is_cjk) {
            let mut previous: Option<char> = None;
            for character in word.chars() {
                if STOP_CHARACTERS.contains(character) {
                    previous = None;
                    continue;
                }
                terms.push(Term::new(character, true));
                terms.extend(previous.map(|first| Term::new((first, character), false)));
                previous = Some(character);
            }
        } else if STOP_WORDS.binary_search(&word).is_err() {
            terms.push(Term::new(stemmer(word).stem(word), false));
            // A dictionary keeps a compound whole, and splits a name that it does not know.
            if word.starts_with(needs_dictionary) {
                terms.extend(
                    Vec::from_iter(word.chars()).windows(3).map(|three| Term::new(three, true)),
                );
            }
        }
    }
    terms
}

/// The text with a space for each mark, between scripts, and inside `camelCase` and `HTTPServer`.
pub(crate) fn spaced(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len() + 8);
    let mut characters = text.chars().peekable();
    let mut previous = ' ';
    while let Some(character) = characters.next() {
        let character = if is_in_word(character) { character } else { ' ' };
        let hump = character.is_uppercase()
            && (previous.is_lowercase()
                || characters.peek().is_some_and(|next| next.is_lowercase()));
        let boundary = hump || is_cjk(previous) != is_cjk(character);
        if previous != ' ' && (character == ' ' || boundary) {
            spaced.push(' ');
        }
        if character != ' ' {
            spaced.push(character);
        }
        previous = character;
    }
    spaced
}

/// The stemmer of the most used language in the word's script.
fn stemmer(word: &str) -> Stemmer {
    Stemmer::create(match word.chars().next().unwrap_or_default() {
        '\u{370}'..='\u{3ff}' => Algorithm::Greek,
        '\u{400}'..='\u{4ff}' => Algorithm::Russian,
        '\u{600}'..='\u{6ff}' => Algorithm::Arabic,
        '\u{b80}'..='\u{bff}' => Algorithm::Tamil,
        _ => Algorithm::English,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stop_words_are_in_order() {
        assert!(STOP_WORDS.is_sorted());
    }

    #[test]
    fn names_in_any_style_give_the_same_terms() {
        let words = terms("get HTTP servers");
        assert_eq!(words.len(), 3);
        for name in
            ["getHTTPServer", "get_http_server", "Get.Http.Server", "ｇｅｔ the http server"]
        {
            assert_eq!(terms(name), words, "{name}");
        }
    }

    #[test]
    fn a_word_is_found_inside_a_sentence_in_any_script() {
        for (word, sentence) in [
            ("회의", "내일 회의가 있어요"),
            ("Slack", "Slack으로 보내요"),
            ("น้ำผึ้ง", "ฉันแพ้น้ำผึ้งมาก"),
            ("बर्फ़", "मुझे बर्फ़ पसंद है"),
            ("орехи", "У меня аллергия на орехах"),
            ("كتاب", "قرأت الكتاب"),
        ] {
            let (wanted, found) = (terms(word), terms(sentence));
            assert!(!wanted.is_empty() && wanted.iter().all(|term| found.contains(term)), "{word}");
        }
        assert!(terms("ເຂົ້າ").iter().any(|term| terms("ຂ້ອຍກິນເຂົ້າ").contains(term)));
        assert_eq!(terms("बर्फ़").len(), 1);
    }

    #[test]
    fn a_chinese_name_is_found_inside_a_sentence() {
        let sentence = terms("帮我查一下张三下周有没有空用Zoom开会");
        for word in ["张三", "开会", "zoom"] {
            assert!(terms(word).iter().all(|term| sentence.contains(term)), "{word}");
        }
    }
}
