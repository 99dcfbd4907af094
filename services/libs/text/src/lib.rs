//! Text from bytes, and words from text, in any script.

mod decode;
mod words;

pub use decode::{Decoded, Encoding, declared_encoding, decode, file_encoding};
pub use words::{is_cjk, is_in_word, needs_dictionary, with_spaces};
