//! The gate on messages in a database that replicas of several versions share.
//!
//! A message that 0.1.0 would misread is stored behind a zero byte. No protobuf message starts with
//! one, so 0.1.0 fails to decode it. Later versions remove the byte, and check for themselves.

use prost::Name;

use crate::{CURRENT, FIRST_RELEASE, Unknown};

const MARK: u8 = 0;

/// The bytes to store for a message.
pub fn seal<M: Name>(message: &M) -> Vec<u8> {
    let encoded = message.encode_to_vec();
    if FIRST_RELEASE.check(M::NAME, &encoded).is_ok() { encoded } else { mark(&encoded) }
}

/// The encoding of a stored message, if this version can read all of it.
pub fn open<M: Name>(stored: &[u8]) -> Result<&[u8], Unknown> {
    match unmark(stored) {
        Some(encoded) => CURRENT.check(M::NAME, encoded).map(|()| encoded),
        None => Ok(stored),
    }
}

pub fn mark(encoded: &[u8]) -> Vec<u8> {
    [&[MARK], encoded].concat()
}

pub fn unmark(stored: &[u8]) -> Option<&[u8]> {
    stored.strip_prefix(&[MARK])
}
