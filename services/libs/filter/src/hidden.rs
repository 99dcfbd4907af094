//! Text that a person cannot see and a model can read.
//!
//! Unicode's tag characters mirror ASCII and are drawn as nothing, so they can carry whole
//! instructions. A run of variation selectors can carry any bytes in the same way.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The name under which a removal is recorded.
pub(crate) const RULE: &str = "invisible_text";
const FIRST_TAG: u32 = 0xe0000;
/// Every match that is not an escape has a character that begins with this byte in UTF-8.
const LEAD_BYTE: u8 = 0xf3;

/// The flags of England, Scotland and Wales are the one proper use of tag characters.
static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x)
        (?<flag> \x{1f3f4} \x{e0067}\x{e0062}
            (?: \x{e0065}\x{e006e}\x{e0067} | \x{e0073}\x{e0063}\x{e0074} | \x{e0077}\x{e006c}\x{e0073} )
            \x{e007f} )
      | (?<tag> [\x{e0000}-\x{e007f}] )
      | \\u[dD][bB]40 \\u[dD][cC] (?<escaped> [0-7][[:xdigit:]] )
      | [\x{e0100}-\x{e01ef}] (?: \p{Cf}* [\x{fe00}-\x{fe0f}\x{e0100}-\x{e01ef}] )+";
    Regex::new(pattern).expect("a valid pattern")
});

/// `text` as a person sees it.
pub fn without_hidden_text(text: &str) -> Cow<'_, str> {
    let Some(visible) = replace(text, |_| None) else { return text.into() };
    // Taking one escape out can join the halves of another around it.
    replace(&visible, |_| Some(char::REPLACEMENT_CHARACTER)).unwrap_or(visible).into()
}

/// `text` as a model may read it, with the tag characters spelled in ASCII.
pub(crate) fn reveal(text: &str) -> String {
    let ascii = |found: &Captures| match (found.name("tag"), found.name("escaped")) {
        (Some(tag), _) => char::from_u32(u32::from(tag.as_str().chars().next()?) - FIRST_TAG),
        (_, Some(digits)) => u8::from_str_radix(digits.as_str(), 16).ok().map(char::from),
        _ => None,
    };
    replace(text, ascii).unwrap_or_else(|| text.to_owned())
}

/// Replaces each hidden character. It gives nothing if there is none.
fn replace(text: &str, with: impl Fn(&Captures) -> Option<char>) -> Option<String> {
    if !text.as_bytes().contains(&LEAD_BYTE) && !text.contains(r"\u") {
        return None;
    }
    let mut changed = false;
    let replaced = HIDDEN.replace_all(text, |found: &Captures| match found.name("flag") {
        Some(flag) => flag.as_str().to_owned(),
        None => {
            changed = true;
            with(found).map(String::from).unwrap_or_default()
        }
    });
    changed.then(|| replaced.into_owned())
}
