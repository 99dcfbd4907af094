//! Secrets that nobody can guess.

/// 256 random bits.
pub(crate) fn random_hex() -> String {
    let bytes = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    hex::encode(bytes.expect("the system has a source of randomness").expose())
}
