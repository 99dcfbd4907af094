//! Checks an attachment's content on arrival. One that a provider refused would fail every later
//! turn, so the limits are those that all providers share.

use std::io::Read;
use std::sync::LazyLock;

use flate2::read::ZlibDecoder;
use regex::bytes::Regex;
use reins_models::Size;
use reins_proto::v1::{Attachment, MediaKind};
use ring::digest::{SHA256, digest};

/// Anthropic takes 10 MB after base64.
const MAX_IMAGE_BYTES: usize = 7 << 20;
const MAX_PDF_BYTES: usize = 15 << 20;
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_PIXELS_A_SIDE: usize = 8000;
const MAX_PAGES: usize = 100;
/// How much of a PDF's compressed objects is unpacked to count its pages.
const MAX_UNPACKED_BYTES: u64 = 16 << 20;

/// The side of the square that takes one token, and the most tokens to which providers scale down.
const PATCH_PIXELS: usize = 28;
const MAX_IMAGE_TOKENS: usize = 4784;
/// A page costs its text and an image of itself.
const PAGE_TOKENS: usize = 2500;
/// For the line that names it.
const LABEL_TOKENS: usize = 40;

const TYPES: &str = "Reins takes PNG, JPEG, WebP, GIF and PDF, and a text file's content as `text`";

/// The reference to a text.
pub fn text(text: &str) -> Result<Attachment, String> {
    check_size(text.len(), MAX_TEXT_BYTES, "a text")?;
    Ok(reference(text.as_bytes(), "text/plain", Size::of(text).likely_tokens))
}

/// The reference to an image or a PDF, whose type is told by its bytes.
pub fn data(data: &[u8]) -> Result<Attachment, String> {
    let media_type = infer::get(data).map_or("of an unknown type", |kind| kind.mime_type());
    let tokens = match MediaKind::of(media_type) {
        Some(MediaKind::Pdf) => pdf_tokens(data)?,
        Some(_) => image_tokens(data, media_type)?,
        None => return Err(format!("is {media_type}; {TYPES}")),
    };
    Ok(reference(data, media_type, tokens))
}

fn reference(content: &[u8], media_type: &str, tokens: usize) -> Attachment {
    // The type is part of the id, since a text can have the very bytes of a PDF.
    let typed = [digest(&SHA256, content).as_ref(), media_type.as_bytes()].concat();
    Attachment {
        id: Attachment::ID_PREFIX.to_owned()
            + &hex::encode(&digest(&SHA256, &typed).as_ref()[..16]),
        media_type: media_type.into(),
        size: content.len() as i64,
        tokens: (tokens + LABEL_TOKENS) as i64,
        ..Attachment::default()
    }
}

fn check_size(bytes: usize, limit: usize, what: &str) -> Result<(), String> {
    match bytes <= limit {
        true => Ok(()),
        false => Err(format!("has {bytes} bytes, and the limit for {what} is {} MiB", limit >> 20)),
    }
}

fn image_tokens(data: &[u8], media_type: &str) -> Result<usize, String> {
    check_size(data.len(), MAX_IMAGE_BYTES, "an image")?;
    let size = imagesize::blob_size(data).ok().filter(|it| it.width > 0 && it.height > 0);
    let has = |mark: &[u8]| data.windows(mark.len()).rev().any(|bytes| bytes == mark);
    let is_whole = match media_type {
        "image/png" => has(b"IEND"),
        "image/jpeg" => has(b"\xff\xd9"),
        "image/gif" => has(b"\0;"),
        _ => data[4..]
            .first_chunk()
            .is_some_and(|it| u32::from_le_bytes(*it) as usize + 8 <= data.len()),
    };
    let imagesize::ImageSize { width, height } = match size {
        Some(size) if is_whole => size,
        _ => return Err(format!("is {media_type} that is damaged or cut short")),
    };
    if width.max(height) > MAX_PIXELS_A_SIDE {
        return Err(format!(
            "is {width} by {height} pixels, and the limit is {MAX_PIXELS_A_SIDE} a side"
        ));
    }
    // Each frame of an animation follows a block with its delay.
    let is_delay = |bytes: &&[u8]| matches!(bytes, [b'!', 0xf9, 4, .., 0, b',']);
    if media_type == "image/gif" && data.windows(9).filter(is_delay).nth(1).is_some() {
        return Err("is an animated GIF, which models do not take".into());
    }
    Ok((width.div_ceil(PATCH_PIXELS) * height.div_ceil(PATCH_PIXELS)).min(MAX_IMAGE_TOKENS))
}

fn pdf_tokens(data: &[u8]) -> Result<usize, String> {
    static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        [
            r"%%EOF",
            r"/Encrypt\s*(\d+\s+\d+\s+R|<<)",
            r"/Type\s*/Page\b",
            r"/ObjStm.{0,512}?stream\r?\n",
        ]
        .map(|pattern| Regex::new(&format!("(?s-u){pattern}")).expect("a valid pattern"))
    });
    let [end, encryption, page, packed_objects] = &*PATTERNS;
    check_size(data.len(), MAX_PDF_BYTES, "a PDF")?;
    if !end.is_match(data) {
        return Err("is a PDF that is damaged or cut short".into());
    }
    if encryption.is_match(data) {
        return Err("is an encrypted PDF, which models do not take".into());
    }
    let mut unpacked = Vec::new();
    for found in packed_objects.find_iter(data).take(1000) {
        let room = MAX_UNPACKED_BYTES - unpacked.len() as u64;
        // A stream that cannot be read only makes the estimate lower.
        let _ = ZlibDecoder::new(&data[found.end()..]).take(room).read_to_end(&mut unpacked);
    }
    match page.find_iter(data).count() + page.find_iter(&unpacked).count() {
        pages if pages > MAX_PAGES => {
            Err(format!("has {pages} pages, and the limit is {MAX_PAGES}"))
        }
        pages => Ok(pages.max(1) * PAGE_TOKENS),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn png(width: u32, height: u32) -> Vec<u8> {
        let sides = [width.to_be_bytes(), height.to_be_bytes()].concat();
        [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &sides, b"\x08\x02\0\0\0____\0\0\0\0IEND____"]
            .concat()
    }

    #[test]
    fn an_image_is_counted_by_its_pixels_and_a_pdf_by_its_pages() {
        assert_eq!(data(&png(280, 57)).unwrap().tokens as usize, 10 * 3 + LABEL_TOKENS);
        let mut pdf = b"%PDF-1.5 <</Type/Pages>> <</Type /Page>> <</Type/ObjStm>>stream\n".to_vec();
        let packed = &b"<</Type/Page>><</Type/Page>>"[..];
        flate2::read::ZlibEncoder::new(packed, Default::default()).read_to_end(&mut pdf).unwrap();
        pdf.extend(b"endstream %%EOF");
        assert_eq!(data(&pdf).unwrap().tokens as usize, 3 * PAGE_TOKENS + LABEL_TOKENS);
    }

    #[test]
    fn what_a_provider_would_refuse_is_refused_with_its_cause() {
        let long = format!("%PDF-1.4 {} %%EOF", "/Type /Page ".repeat(101));
        for (content, cause) in [
            (&png(8001, 1)[..], "8001 by 1 pixels"),
            (&png(1, 1)[..30], "cut short"),
            (&[png(1, 1), vec![0; MAX_IMAGE_BYTES]].concat(), "limit for an image is 7 MiB"),
            (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "Reins takes PNG"),
            (b"GIF89a\x01\0\x01\0\0\0\0!\xf9\x04____\0,!\xf9\x04____\0,\0;", "animated"),
            (b"%PDF-1.4 /Encrypt 5 0 R %%EOF", "encrypted"),
            (b"%PDF-1.4", "cut short"),
            (long.as_bytes(), "101 pages"),
        ] {
            assert!(data(content).unwrap_err().contains(cause), "{cause}");
        }
    }
}
