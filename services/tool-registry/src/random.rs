//! Values that nobody can guess.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::{SystemRandom, generate};

/// 256 random bits, as 43 characters that need no escape in a URL.
pub fn random_token() -> String {
    let bytes = generate::<[u8; 32]>(&SystemRandom::new()).expect("the system has randomness");
    BASE64_URL_SAFE_NO_PAD.encode(bytes.expose())
}
