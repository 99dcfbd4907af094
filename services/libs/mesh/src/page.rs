//! Page sizes and tokens for `List` methods. A token wraps the key of the last item returned.

use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use prost::Message;
use tonic::Status;

use crate::error::invalid;

/// Clients refuse a message of over 4 MiB, unless they are told otherwise.
const MAX_BYTES: usize = 3 << 20;

/// The page size to use: 50 unless one is asked for, and at most 1,000.
pub fn size(requested: i32) -> Result<usize, Status> {
    match usize::try_from(requested) {
        Ok(0) => Ok(50),
        Ok(size) => Ok(size.min(1000)),
        Err(_) => Err(invalid("page_size", "must not be negative")),
    }
}

/// How many of `items` make a page of at most `size`, and of a length that a client takes. One
/// always does.
pub fn fitting<'a, M: Message + 'a>(items: impl IntoIterator<Item = &'a M>, size: usize) -> usize {
    let mut bytes = 0;
    let fits = |item: &&M| {
        bytes += item.encoded_len();
        bytes <= MAX_BYTES
    };
    items.into_iter().take(size).take_while(fits).count().max(1)
}

/// The key after which a page starts, or `None` for the first page.
pub fn after<K: FromStr>(token: &str) -> Result<Option<K>, Status> {
    if token.is_empty() {
        return Ok(None);
    }
    let key = BASE64.decode(token).ok().and_then(|key| String::from_utf8(key).ok()?.parse().ok());
    key.map(Some).ok_or_else(|| invalid("page_token", "is not the token of a previous page"))
}

/// The token of the page that starts after `key`.
pub fn token(key: impl ToString) -> String {
    BASE64.encode(key.to_string())
}

/// Cuts `items`, fetched with a limit of `size + 1`, to one page, and returns the next one's token.
pub fn finish<T, K: ToString>(items: &mut Vec<T>, size: usize, key: impl Fn(&T) -> K) -> String {
    let more = items.len() > size;
    items.truncate(size);
    match items.last() {
        Some(last) if more => token(key(last)),
        _ => String::new(),
    }
}

#[test]
fn a_page_ends_at_its_size_or_its_length_and_is_never_empty() {
    let texts =
        |lengths: &[usize]| Vec::from_iter(lengths.iter().map(|length| "a".repeat(*length)));
    assert_eq!(fitting(&texts(&[1, 1, 1]), 2), 2);
    assert_eq!(fitting(&texts(&[1, MAX_BYTES / 2, MAX_BYTES / 2, 1]), 50), 2);
    assert_eq!(fitting(&texts(&[MAX_BYTES + 1, 1]), 50), 1);
}
