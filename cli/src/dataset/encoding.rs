//! The legacy encodings in which spreadsheets save.

use encoding_rs::{Encoding, GB18030};

use crate::document::decode_text;
use crate::error::BadInput;

pub(super) fn by_name(name: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or_else(|| "expected a name such as gbk, big5 or windows-1252".into())
}

/// The text of the file `name`, and whether it was taken for GBK without being told.
pub fn decode(
    name: &str,
    bytes: &[u8],
    named: Option<&'static Encoding>,
) -> Result<(String, bool), BadInput> {
    let unicode = decode_text(name, bytes).map(|text| (text, false));
    if unicode.is_ok() && named.is_none() {
        return unicode;
    }
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(BadInput(format!("{name} is a workbook; save its sheet as CSV")));
    }
    let Some(encoding) = named.or(looks_like_gbk(bytes).then_some(GB18030)) else {
        return unicode.map_err(|error| BadInput(format!("{error}, or name its --encoding")));
    };
    let (text, encoding, malformed) = encoding.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(at) = text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
        let line = text[..at].matches('\n').count() + 1;
        return Err(BadInput(format!(
            "{name}:{line}: this is not {}; save it as UTF-8",
            encoding.name()
        )));
    }
    Ok((text, named.is_none()))
}

/// Almost any bytes are valid GBK. But real Chinese text keeps to its common characters, whose
/// two bytes are both high, where Western text has lone high bytes and Big5 many low second ones.
fn looks_like_gbk(mut bytes: &[u8]) -> bool {
    let (mut common, mut rare) = (0, 0);
    loop {
        bytes = match bytes {
            [] => return common > 0 && rare * 10 <= common,
            [0, ..] => return false,
            [..0x80, rest @ ..] => rest,
            [0xa1..=0xf7, 0xa1..=0xfe, rest @ ..] => {
                common += 1;
                rest
            }
            [_, _, rest @ ..] | [_, rest @ ..] => {
                rare += 1;
                rest
            }
        };
    }
}
