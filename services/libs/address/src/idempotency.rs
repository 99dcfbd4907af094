//! The form of an `Idempotency-Key` for APIs that demand a UUID.

use uuid::Uuid;

/// Such APIs often demand version 4, so a digest of the key is marked as that.
pub fn idempotency_uuid(key: &str) -> String {
    let digest = Uuid::new_v5(&Uuid::NAMESPACE_OID, key.as_bytes());
    uuid::Builder::from_random_bytes(digest.into_bytes()).into_uuid().to_string()
}
