//! Where words begin and end.

use std::borrow::Cow;

use icu_segmenter::WordSegmenter;
use icu_segmenter::options::WordBreakInvariantOptions;
use unicode_normalization::char::is_combining_mark;

/// Whether the character can be part of a word. Many scripts write vowels and tones as marks.
pub fn is_in_word(character: char) -> bool {
    character.is_alphanumeric()
        || (!character.is_ascii() && is_combining_mark(character) && !is_selector(character))
}

/// These choose how the character before them is drawn, as after an emoji.
fn is_selector(character: char) -> bool {
    matches!(character, '\u{fe00}'..='\u{fe0f}')
}

/// Whether the character is Han, kana or Hangul. Such text is matched by its characters, which
/// needs no dictionary and so knows every name. Korean has spaces, but joins particles to its words.
pub fn is_cjk(character: char) -> bool {
    matches!(character, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{323af}')
}

/// Thai, Lao, Burmese and Khmer have an alphabet, and no spaces between words.
pub fn needs_dictionary(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}')
}

/// The text with spaces around each word of the scripts that need a dictionary to find them. Call it
/// before normalising, which takes some Thai vowels apart.
pub fn with_spaces(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || !text.contains(needs_dictionary) {
        return text.into();
    }
    let segmenter = WordSegmenter::new_dictionary(WordBreakInvariantOptions::default());
    let (mut spaced, mut rest) = (String::with_capacity(text.len() + text.len() / 8), text);
    while let Some(start) = rest.find(needs_dictionary) {
        spaced.push_str(&rest[..start]);
        let end =
            rest[start..].find(|it| !needs_dictionary(it)).map_or(rest.len(), |at| start + at);
        let (run, mut from) = (&rest[start..end], 0);
        for to in segmenter.segment_str(run) {
            spaced.extend([&run[from..to], " "]);
            from = to;
        }
        rest = &rest[end..];
    }
    (spaced + rest).into()
}

#[test]
fn words_are_found_in_scripts_without_spaces() {
    let words = |text| Vec::from_iter(with_spaces(text).split_whitespace().map(str::to_owned));
    assert_eq!(words("ฉันดื่มน้ำOK 1.5"), ["ฉัน", "ดื่ม", "น้ำ", "OK", "1.5"]);
    assert_eq!(words("我喝水 now"), ["我喝水", "now"]);
}
