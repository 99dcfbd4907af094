//! An image or a PDF that a user attaches.

use crate::{Target, words};

pub const TARGET: Target = Target { name: "attachment", run, seeds, words: || words(WORDS) };

/// A refusal has a cause, and what is accepted counts towards the context.
fn run(input: &[u8]) {
    match reins_runtime::inspect_attachment(input) {
        Ok(accepted) => assert!(accepted.tokens > 0 && accepted.size == input.len() as i64),
        Err(cause) => assert!(!cause.is_empty(), "it is refused without a cause"),
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let seeds: [&[u8]; 5] = [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x09\0\0\0\x09\x08\x02\0\0\0____\0\0\0\0IEND____",
        b"\xff\xd8\xff\xe0\0\x04__\xff\xc0\0\x0b\x08\0\x09\0\x09\x01\x01\x11\0\xff\xd9",
        b"GIF89a\x01\0\x01\0\0\0\0!\xf9\x04____\0,\0;",
        b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x09\0\0\x09\0\0",
        b"%PDF-1.5 <</Type /Page>> <</Type/ObjStm>>stream\nx\x9c\x03\0\0\0\0\x01endstream %%EOF",
    ];
    seeds.map(Vec::from).into()
}

const WORDS: &str = "
    IHDR¦IEND¦VP8 ¦VP8L¦VP8X¦GIF87a¦Exif¦%%EOF¦/Encrypt ¦/Type¦/Page¦/ObjStm¦stream⏎¦ 0 R¦<<
";
