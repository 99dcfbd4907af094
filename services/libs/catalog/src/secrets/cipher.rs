//! The encryption of stored secrets, with AES-256-GCM.

use std::path::Path;

use anyhow::{Context, ensure};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};

/// The first byte of a sealed value, so that a later format can be told apart.
const FORMAT: u8 = 1;

/// The keys of a key file. The first seals, and any may open, so a key can be replaced.
pub(crate) struct Cipher {
    keys: Vec<LessSafeKey>,
}

impl Cipher {
    pub fn from_file(path: &Path) -> anyhow::Result<Self> {
        let keys = std::fs::read_to_string(path).map_err(Into::into).and_then(|t| Self::parse(&t));
        keys.with_context(|| {
            format!(
                "cannot use {} as the secrets key file; `openssl rand -hex 32` prints a key",
                path.display()
            )
        })
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let key = |word| UnboundKey::new(&AES_256_GCM, &hex::decode(word).ok()?).ok();
        let words = text.trim_start_matches('\u{feff}').split_whitespace();
        let keys: Option<Vec<_>> = words.map(|word| key(word).map(LessSafeKey::new)).collect();
        let keys = keys.context("each line must be 64 hexadecimal digits")?;
        ensure!(!keys.is_empty(), "it is empty");
        Ok(Self { keys })
    }

    /// Encrypts `value`, so that it opens only with the same `context`.
    pub fn seal(&self, value: &str, context: &[u8]) -> Option<Vec<u8>> {
        let mut nonce = [0; NONCE_LEN];
        SystemRandom::new().fill(&mut nonce).ok()?;
        let mut sealed = value.as_bytes().to_vec();
        let unique = Nonce::assume_unique_for_key(nonce);
        self.keys
            .first()?
            .seal_in_place_append_tag(unique, Aad::from(context), &mut sealed)
            .ok()?;
        Some([&[FORMAT][..], &nonce, &sealed].concat())
    }

    pub fn open(&self, sealed: &[u8], context: &[u8]) -> Option<String> {
        self.keys.iter().find_map(|key| open_with(key, sealed, context))
    }

    pub fn has_older_keys(&self) -> bool {
        self.keys.len() > 1
    }

    /// `sealed` under the first key, if it is under a later one.
    pub fn reseal(&self, sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        let value = self.keys.iter().skip(1).find_map(|key| open_with(key, sealed, context))?;
        self.seal(&value, context)
    }
}

fn open_with(key: &LessSafeKey, sealed: &[u8], context: &[u8]) -> Option<String> {
    let (nonce, sealed) = sealed.strip_prefix(&[FORMAT])?.split_first_chunk()?;
    let mut buffer = sealed.to_vec();
    let nonce = Nonce::assume_unique_for_key(*nonce);
    let value = key.open_in_place(nonce, Aad::from(context), &mut buffer).ok()?;
    String::from_utf8(value.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cipher(digits: &[&str]) -> Cipher {
        Cipher::parse(&digits.iter().map(|d| d.repeat(64) + "\r\n").collect::<String>()).unwrap()
    }

    #[test]
    fn a_value_opens_only_with_its_key_and_its_context() {
        let sealed = cipher(&["a"]).seal("密钥", b"here").unwrap();
        assert_eq!(cipher(&["a"]).open(&sealed, b"here").as_deref(), Some("密钥"));
        assert_eq!(cipher(&["a"]).open(&sealed, b"elsewhere"), None);
        assert_eq!(cipher(&["b"]).open(&sealed, b"here"), None);
        assert_eq!(cipher(&["a"]).open(&sealed[..5], b"here"), None);
    }

    #[test]
    fn the_first_key_seals_and_older_ones_still_open() {
        let old = cipher(&["a"]).seal("old", b"").unwrap();
        let both = cipher(&["b", "a"]);
        assert_eq!(both.open(&old, b"").as_deref(), Some("old"));
        assert_eq!(
            cipher(&["b"]).open(&both.seal("new", b"").unwrap(), b"").as_deref(),
            Some("new")
        );
    }

    #[test]
    fn a_file_without_proper_keys_is_refused() {
        for text in ["", "\n", "hunter2", &"a".repeat(32)] {
            assert!(Cipher::parse(text).is_err(), "{text}");
        }
    }
}
